//! AddOffsetsToTxn: adds the group's partition of the offsets topic, and creates that topic if it is missing.

use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use super::{FENCED_FROM, code_for};
use crate::api::prelude::*;
use crate::coordinator::group::OFFSETS_TOPIC;
use crate::coordinator::{Producer, home_of};

impl Handler for AddOffsetsToTxnRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=4;
    const SHAPE: Shape = shape! { transactional_id: string, producer_id: i64, producer_epoch: i16, group_id: string };
    const RULE: Rule = Rule::EachResource;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let (request, version): (Self, _) = (call.decode()?, call.version);
        let result = add_offsets(api, request, access).await;
        call.answer(AddOffsetsToTxnResponse::default().with_error_code(code_for(&result, version >= FENCED_FROM)))
    }
}

impl_answer! { AddOffsetsToTxnResponse, errors: error_code }

async fn add_offsets<E: Env>(api: &Api<E>, request: AddOffsetsToTxnRequest, access: &Access) -> Result<(), ErrorCode> {
    access.check(Operation::Write, Resource::TransactionalId(&request.transactional_id))?;
    access.check(Operation::Read, Resource::Group(&request.group_id))?;
    let producer = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
    let created = api.create_if_missing(OFFSETS_TOPIC).await.ok();
    let home = created.and(home_of(&api.shard.view().image, OFFSETS_TOPIC, &request.group_id));
    let home = home.ok_or(ErrorCode::CoordinatorNotAvailable)?;
    api.add_to_transaction(&request.transactional_id, producer, vec![home]).await
}
