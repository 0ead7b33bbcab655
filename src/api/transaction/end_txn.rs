//! EndTxn. It is answered once the outcome is durable, and markers follow. From version 5 it raises the epoch.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse, ProducerId};

use super::{FENCED_FROM, code_for, granted};
use crate::api::{Access, Api};
use crate::coordinator::Producer;
use crate::coordinator::transaction::{End, LAST_EPOCH, Request};
use crate::env::Env;
use crate::protocol::marker::Outcome;
use crate::security::acl::{Operation, Resource};

pub const VERSIONS: RangeInclusive<i16> = 0..=5;
const NEW_EPOCH_FROM: i16 = 5;

impl<E: Env> Api<E> {
    pub(in crate::api) async fn end_txn(
        &self,
        request: EndTxnRequest,
        version: i16,
        access: &Access,
    ) -> EndTxnResponse {
        if let Err(refusal) = access.check(Operation::Write, Resource::TransactionalId(&request.transactional_id)) {
            return EndTxnResponse::default().with_error_code(refusal.code());
        }
        let producer = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
        let (outcome, is_v2) =
            (if request.committed { Outcome::Commit } else { Outcome::Abort }, version >= NEW_EPOCH_FROM);
        let is_exhausted = is_v2 && producer.epoch == LAST_EPOCH;
        let spare_id = if is_exhausted { self.producer_ids.take(&self.shard.env).await } else { None };
        let end = Request::End(request.transactional_id.as_str().into(), End { producer, outcome, is_v2, spare_id });
        let result = self.ask_transaction(end).await.map(granted);
        let response = EndTxnResponse::default().with_error_code(code_for(&result, version >= FENCED_FROM));
        match result {
            Ok(next) if is_v2 => response.with_producer_id(ProducerId(next.id)).with_producer_epoch(next.epoch),
            _ => response,
        }
    }
}
