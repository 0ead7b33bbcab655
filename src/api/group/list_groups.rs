//! ListGroups, of all partitions that this broker coordinates. Filters ignore case.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::messages::{ListGroupsRequest, ListGroupsResponse};

use crate::api::prelude::*;
use crate::coordinator::group::{Filter, OFFSETS_TOPIC, Request};

impl Handler for ListGroupsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;
    const SHAPE: Shape = shape! { states_filter: [string] since 4, types_filter: [string] since 5 };
    const RULE: Rule = Rule::EachResource;
    const COLLECTS: bool = true;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let request: Self = call.decode()?;
        let words = |words: &[StrBytes]| words.iter().map(|word| word.trim().to_lowercase()).collect::<BTreeSet<_>>();
        let filter = Arc::new(Filter { states: words(&request.states_filter), types: words(&request.types_filter) });
        let (view, mut response) = (api.shard.view(), ListGroupsResponse::default());
        let routes: Vec<_> = view.by_name(OFFSETS_TOPIC).into_iter().flat_map(|topic| topic.local_routes()).collect();
        let sees_all = access.may(Operation::Describe, Resource::Cluster);
        let is_visible = |id: &str| sees_all || access.may(Operation::Describe, Resource::Group(id));
        // One page at a time, so that other work gets its turn between them.
        let (mut index, mut after) = (0, None);
        while let Some(&route) = routes.get(index) {
            let page = Request::list(filter.clone(), after.take());
            match api.ask_partition(route, page).await.map_err(|denial| denial.code) {
                Ok((groups, None)) if groups.is_empty() => {}
                Ok((groups, next)) => {
                    response.groups.extend(groups.into_iter().filter(|group| is_visible(&group.group_id)));
                    after = next;
                    api.shard.env.yield_now().await;
                }
                Err(ErrorCode::NotCoordinator) => {}
                Err(code) => {
                    response = ListGroupsResponse::default().with_error_code(code.code());
                    break;
                }
            }
            index += usize::from(after.is_none());
        }
        api.respond_sized(call, response.groups.len(), || response).await
    }
}

impl_answer! { ListGroupsResponse, errors: error_code }
