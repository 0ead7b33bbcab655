//! EndTxn. It is answered once the outcome is durable, and markers follow. From version 5 it raises the epoch.

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse, ProducerId};

use super::{FENCED_FROM, code_for};
use crate::api::prelude::*;
use crate::coordinator::Producer;
use crate::coordinator::transaction::{End, LAST_EPOCH, Request};
use crate::protocol::marker::Outcome;

const NEW_EPOCH_FROM: i16 = 5;

impl Handler for EndTxnRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;
    const SHAPE: Shape = shape! { transactional_id: string, producer_id: i64, producer_epoch: i16, committed: bool };
    const RULE: Rule = Rule::EachResource;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let (request, version): (Self, _) = (call.decode()?, call.version);
        if let Err(refusal) = access.check(Operation::Write, Resource::TransactionalId(&request.transactional_id)) {
            return call.answer(EndTxnResponse::default().with_error_code(refusal.code()));
        }
        let producer = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
        let (outcome, is_v2) =
            (if request.committed { Outcome::Commit } else { Outcome::Abort }, version >= NEW_EPOCH_FROM);
        let is_exhausted = is_v2 && producer.epoch == LAST_EPOCH;
        let spare_id = if is_exhausted { api.producer_ids.take(&api.shard.env).await } else { None };
        let end = Request::end(request.transactional_id.as_str().into(), End { producer, outcome, is_v2, spare_id });
        let result = api.ask_transaction(end).await;
        let response = EndTxnResponse::default().with_error_code(code_for(&result, version >= FENCED_FROM));
        call.answer(match result {
            Ok(next) if is_v2 => response.with_producer_id(ProducerId(next.id)).with_producer_epoch(next.epoch),
            _ => response,
        })
    }
}

impl_answer! { EndTxnResponse, errors: error_code }
