//! AddOffsetsToTxn: adds the group's partition of the offsets topic, and creates that topic if it is missing.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use super::{FENCED_FROM, code_for};
use crate::api::{Access, Api};
use crate::coordinator::group::OFFSETS_TOPIC;
use crate::coordinator::{Producer, home_of};
use crate::env::Env;
use crate::security::acl::{Operation, Resource};
use crate::types::ErrorCode;

pub const VERSIONS: RangeInclusive<i16> = 0..=4;

impl<E: Env> Api<E> {
    pub(in crate::api) async fn add_offsets_to_txn(
        &self,
        request: AddOffsetsToTxnRequest,
        version: i16,
        access: &Access,
    ) -> AddOffsetsToTxnResponse {
        let result = self.add_offsets(request, access).await;
        AddOffsetsToTxnResponse::default().with_error_code(code_for(&result, version >= FENCED_FROM))
    }

    async fn add_offsets(&self, request: AddOffsetsToTxnRequest, access: &Access) -> Result<(), ErrorCode> {
        access.check(Operation::Write, Resource::TransactionalId(&request.transactional_id))?;
        access.check(Operation::Read, Resource::Group(&request.group_id))?;
        let producer = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
        let created = self.create_if_missing(OFFSETS_TOPIC).await.ok();
        let home = created.and(home_of(&self.shard.view().image, OFFSETS_TOPIC, &request.group_id));
        let home = home.ok_or(ErrorCode::CoordinatorNotAvailable)?;
        self.add_to_transaction(&request.transactional_id, producer, vec![home]).await
    }
}
