//! ListGroups, of all partitions that this broker coordinates. Filters ignore case.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::messages::{ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;

use crate::api::{Access, Api, Call, Fatal};
use crate::coordinator::group::{Filter, OFFSETS_TOPIC, Request, Response};
use crate::env::Env;
use crate::protocol::output::Output;
use crate::security::acl::{Operation, Resource};
use crate::types::ErrorCode;

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

impl<E: Env> Api<E> {
    pub(in crate::api) async fn list_groups(&self, call: Call, access: &Access) -> Result<Output, Fatal> {
        let request: ListGroupsRequest = call.decode()?;
        let words = |words: &[StrBytes]| words.iter().map(|word| word.trim().to_lowercase()).collect::<BTreeSet<_>>();
        let filter = Arc::new(Filter { states: words(&request.states_filter), types: words(&request.types_filter) });
        let (view, mut response) = (self.shard.view(), ListGroupsResponse::default());
        let routes: Vec<_> = view.by_name(OFFSETS_TOPIC).into_iter().flat_map(|topic| topic.local_routes()).collect();
        let sees_all = access.may(Operation::Describe, Resource::Cluster);
        let is_visible = |id: &str| sees_all || access.may(Operation::Describe, Resource::Group(id));
        // One page at a time, so that other work gets its turn between them.
        let (mut index, mut after) = (0, None);
        while let Some(&route) = routes.get(index) {
            let page = Request::List(filter.clone(), after.take());
            match self.ask_partition(route, page).await.map_err(|denial| denial.code) {
                Ok(Response::Listed(groups, None)) if groups.is_empty() => {}
                Ok(Response::Listed(groups, next)) => {
                    response.groups.extend(groups.into_iter().filter(|group| is_visible(&group.group_id)));
                    after = next;
                    self.shard.env.yield_now().await;
                }
                Ok(other) => unreachable!("a listing was answered with {other:?}"),
                Err(ErrorCode::NotCoordinator) => {}
                Err(code) => {
                    response = ListGroupsResponse::default().with_error_code(code.code());
                    break;
                }
            }
            index += usize::from(after.is_none());
        }
        self.respond_sized(call, response.groups.len(), || response).await
    }
}
