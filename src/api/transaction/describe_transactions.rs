//! DescribeTransactions. Each id succeeds or fails alone.

use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, ProducerId, TransactionalId,
};

use crate::api::convert::topic_name;
use crate::api::group::distinct;
use crate::api::prelude::*;
use crate::coordinator::transaction::{Request, State};

impl Handler for DescribeTransactionsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const SHAPE: Shape = shape! { transactional_ids: [string] };
    const RULE: Rule = Rule::EachResource;
    const COLLECTS: bool = true;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let request: Self = call.decode()?;
        let describe = async |id: &str| {
            access.check(Operation::Describe, Resource::TransactionalId(id))?;
            api.ask_transaction(Request::describe(id.into())).await
        };
        let state = async |id: TransactionalId| described(describe(&id).await, access).with_transactional_id(id);
        let states = api.join_in_batches(distinct(request.transactional_ids).into_iter().map(state)).await;
        let entries = states.len();
        api.respond_sized(call, entries, || DescribeTransactionsResponse::default().with_transaction_states(states))
            .await
    }
}

impl_answer! { DescribeTransactionsResponse, errors: transaction_states.error_code }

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
