//! DescribeTransactions. Each id succeeds or fails alone.

use futures_util::future::join_all;
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{DescribeTransactionsRequest, DescribeTransactionsResponse, ProducerId};

use crate::api::convert::topic_name;
use crate::api::group::distinct;
use crate::api::prelude::*;
use crate::coordinator::transaction::{Request, State};

const IDS_AT_ONCE: usize = 256;

impl Handler for DescribeTransactionsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const SHAPE: Shape = shape! { transactional_ids: [string] };
    const RULE: Rule = Rule::EachResource;
    const COLLECTS: bool = true;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let request: Self = call.decode()?;
        let (ids, mut states) = (Vec::from_iter(distinct(request.transactional_ids)), Vec::new());
        let describe = async |id: &str| {
            access.check(Operation::Describe, Resource::TransactionalId(id))?;
            api.ask_transaction(Request::describe(id.into())).await
        };
        for some in ids.chunks(IDS_AT_ONCE) {
            let answers = join_all(some.iter().map(|id| describe(id.as_str())));
            let answers = answers.await.into_iter().zip(some);
            states.extend(answers.map(|(answer, id)| described(answer, access).with_transactional_id(id.clone())));
            api.shard.env.yield_now().await;
        }
        api.respond_sized(call, states.len(), || {
            DescribeTransactionsResponse::default().with_transaction_states(states)
        })
        .await
    }
}

impl_answer! { DescribeTransactionsResponse, throttle: throttle_time_ms, errors: transaction_states.error_code }

fn described(answer: Result<State, ErrorCode>, access: &Access) -> TransactionState {
    let state = match answer {
        Ok(state) => state,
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
