//! DeleteGroups. Only a group without members can go, and its offsets go with it.

use std::ops::RangeInclusive;

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};

use crate::api::{Access, Api};
use crate::coordinator::group::Request;
use crate::env::Env;

pub const VERSIONS: RangeInclusive<i16> = 0..=2;

impl<E: Env> Api<E> {
    pub(in crate::api) async fn delete_groups(
        &self,
        request: DeleteGroupsRequest,
        access: &Access,
    ) -> DeleteGroupsResponse {
        let ids = super::distinct(request.groups_names);
        let answers = self.ask_coordinators(ids.iter().cloned().map(Request::Delete), access).await;
        let results = ids.into_iter().zip(answers).map(|(id, answer)| {
            let code = answer.err().map_or(0, |denial| denial.code.code());
            DeletableGroupResult::default().with_group_id(id).with_error_code(code)
        });
        DeleteGroupsResponse::default().with_results(results.collect())
    }
}
