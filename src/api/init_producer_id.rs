//! InitProducerId. Without a transactional id it always gives a fresh id and epoch 0. With one it fences the id's
//! earlier producers, and waits for the abort of what they left open.

use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};

use super::prelude::*;
use super::transaction::code_for;
use crate::coordinator::Producer;
use crate::coordinator::transaction::{Init, Request};

const FENCED_FROM: i16 = 4;

impl Handler for InitProducerIdRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;
    const SHAPE: Shape = shape! {
        transactional_id: string,
        transaction_timeout_ms: i32,
        producer_id: i64 since 3,
        producer_epoch: i16 since 3,
    };
    const RULE: Rule = Rule::EachResource;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let (request, version): (Self, _) = (call.decode()?, call.version);
        let result = init_producer(api, request, access).await;
        let producer = result.unwrap_or(Producer { id: -1, epoch: -1 });
        call.answer(
            InitProducerIdResponse::default()
                .with_error_code(code_for(&result, version >= FENCED_FROM))
                .with_producer_id(ProducerId(producer.id))
                .with_producer_epoch(producer.epoch),
        )
    }
}

impl_answer! { InitProducerIdResponse, errors: error_code }

async fn init_producer<E: Env>(
    api: &Api<E>,
    request: InitProducerIdRequest,
    access: &Access,
) -> Result<Producer, ErrorCode> {
    match &request.transactional_id {
        Some(id) => access.check(Operation::Write, Resource::TransactionalId(id))?,
        None if access.may_produce() => {}
        None => access.check(Operation::IdempotentWrite, Resource::Cluster)?,
    }
    let known = match (request.producer_id.0, request.producer_epoch) {
        _ if request.transactional_id.as_ref().is_some_and(|id| id.is_empty()) => Err(ErrorCode::InvalidRequest),
        (-1, -1) => Ok(None),
        (-1, _) | (_, -1) => Err(ErrorCode::InvalidRequest),
        (id, epoch) => Ok(Some(Producer { id, epoch })),
    }?;
    let spare_id = api.producer_ids.take(&api.shard.env).await;
    let Some(id) = request.transactional_id else {
        return spare_id.map(Producer::first).ok_or(ErrorCode::CoordinatorLoadInProgress);
    };
    let init = Init { timeout_ms: request.transaction_timeout_ms, known, spare_id };
    api.ask_transaction(Request::init(id.as_str().into(), init)).await
}
