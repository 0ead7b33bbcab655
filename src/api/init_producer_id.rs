//! InitProducerId. Without a transactional id it always gives a fresh id and epoch 0.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};

use super::Api;
use crate::env::Env;
use crate::types::ErrorCode;

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

impl<E: Env> Api<E> {
    pub(super) async fn init_producer_id(&self, request: InitProducerIdRequest) -> InitProducerIdResponse {
        let granted = match request.transactional_id {
            _ if (request.producer_id.0 == -1) != (request.producer_epoch == -1) => Err(ErrorCode::InvalidRequest),
            Some(id) if id.is_empty() => Err(ErrorCode::InvalidRequest),
            Some(_) => Err(ErrorCode::NotCoordinator),
            None => self.producer_ids.take(&self.shard.env).await.ok_or(ErrorCode::CoordinatorLoadInProgress),
        };
        let response = InitProducerIdResponse::default();
        match granted {
            Ok(id) => response.with_producer_id(ProducerId(id)),
            Err(code) => response.with_error_code(code.code()).with_producer_epoch(-1),
        }
    }
}
