//! InitProducerId. Without a transactional id it always gives a fresh id and epoch 0. With one it fences the id's
//! earlier producers, and waits for the abort of what they left open.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};

use super::transaction::{code_for, granted};
use super::{Access, Api};
use crate::coordinator::Producer;
use crate::coordinator::transaction::{Init, Request};
use crate::env::Env;
use crate::security::acl::{Operation, Resource};
use crate::types::ErrorCode;

pub const VERSIONS: RangeInclusive<i16> = 0..=5;
const FENCED_FROM: i16 = 4;

impl<E: Env> Api<E> {
    pub(super) async fn init_producer_id(
        &self,
        request: InitProducerIdRequest,
        version: i16,
        access: &Access,
    ) -> InitProducerIdResponse {
        let result = self.init_producer(request, access).await;
        let producer = result.unwrap_or(Producer { id: -1, epoch: -1 });
        InitProducerIdResponse::default()
            .with_error_code(code_for(&result, version >= FENCED_FROM))
            .with_producer_id(ProducerId(producer.id))
            .with_producer_epoch(producer.epoch)
    }

    async fn init_producer(&self, request: InitProducerIdRequest, access: &Access) -> Result<Producer, ErrorCode> {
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
        let spare_id = self.producer_ids.take(&self.shard.env).await;
        let Some(id) = request.transactional_id else {
            return spare_id.map(Producer::first).ok_or(ErrorCode::CoordinatorLoadInProgress);
        };
        let init = Init { timeout_ms: request.transaction_timeout_ms, known, spare_id };
        self.ask_transaction(Request::Init(id.as_str().into(), init)).await.map(granted)
    }
}
