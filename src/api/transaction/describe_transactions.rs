//! DescribeTransactions. Each id succeeds or fails alone.

use std::ops::RangeInclusive;

use futures_util::future::join_all;
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{DescribeTransactionsRequest, DescribeTransactionsResponse, ProducerId};

use crate::api::group::distinct;
use crate::api::shapes::topic_name;
use crate::api::{Access, Api, Call, Fatal};
use crate::coordinator::transaction::{Answer, Request, Response};
use crate::env::Env;
use crate::protocol::output::Output;
use crate::security::acl::{Operation, Resource};

pub const VERSIONS: RangeInclusive<i16> = 0..=0;
const IDS_AT_ONCE: usize = 256;

impl<E: Env> Api<E> {
    pub(in crate::api) async fn describe_transactions(&self, call: Call, access: &Access) -> Result<Output, Fatal> {
        let request: DescribeTransactionsRequest = call.decode()?;
        let (ids, mut states) = (Vec::from_iter(distinct(request.transactional_ids)), Vec::new());
        let describe = async |id: &str| {
            access.check(Operation::Describe, Resource::TransactionalId(id))?;
            self.ask_transaction(Request::Describe(id.into())).await
        };
        for some in ids.chunks(IDS_AT_ONCE) {
            let answers = join_all(some.iter().map(|id| describe(id.as_str())));
            let answers = answers.await.into_iter().zip(some);
            states.extend(answers.map(|(answer, id)| described(answer, access).with_transactional_id(id.clone())));
            self.shard.env.yield_now().await;
        }
        self.respond_sized(call, states.len(), || {
            DescribeTransactionsResponse::default().with_transaction_states(states)
        })
        .await
    }
}

fn described(answer: Answer, access: &Access) -> TransactionState {
    let state = match answer {
        Ok(Response::Described(state)) => state,
        Ok(other) => unreachable!("a description was answered with {other:?}"),
        Err(code) => return TransactionState::default().with_error_code(code.code()),
    };
    let visible = state.partitions.iter().filter(|(name, _)| access.may(Operation::Describe, Resource::Topic(name)));
    let topics = visible.map(|(name, indexes)| {
        TopicData::default().with_topic(topic_name(name)).with_partitions(indexes.iter().copied().collect())
    });
    TransactionState::default()
        .with_transaction_state(state.phase.name().into())
        .with_transaction_timeout_ms(state.timeout_ms)
        .with_transaction_start_time_ms(state.started_ms)
        .with_producer_id(ProducerId(state.producer.id))
        .with_producer_epoch(state.producer.epoch)
        .with_topics(topics.collect())
}
