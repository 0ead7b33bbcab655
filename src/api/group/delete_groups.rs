//! DeleteGroups. Only a group without members can go, and its offsets go with it.

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};

use crate::api::prelude::*;
use crate::coordinator::group::Request;

impl Handler for DeleteGroupsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;
    const SHAPE: Shape = shape! { groups_names: [string] };
    const RULE: Rule = Rule::EachResource;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let request: Self = call.decode()?;
        let ids = super::distinct(request.groups_names);
        let asked = ids.iter().map(|id| api.ask_coordinator(Request::delete(id.clone()), access));
        let answers = api.join_in_batches(asked).await;
        let results = ids.into_iter().zip(answers).map(|(id, answer)| {
            let code = answer.err().map_or(0, |denial| denial.code.code());
            DeletableGroupResult::default().with_group_id(id).with_error_code(code)
        });
        call.answer(DeleteGroupsResponse::default().with_results(results.collect()))
    }
}

impl_answer! { DeleteGroupsResponse, errors: results.error_code }
