//! ConsumerGroupDescribe. Clients try it first, and take GROUP_ID_NOT_FOUND as the hint to try DescribeGroups.

use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, GroupId};

use crate::api::prelude::*;
use crate::coordinator::group::{Denial, Request};

impl Handler for ConsumerGroupDescribeRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;
    const SHAPE: Shape = shape! { group_ids: [string], include_authorized_operations: bool };
    const RULE: Rule = Rule::EachResource;
    const COLLECTS: bool = true;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let request: Self = call.decode()?;
        let ids = super::distinct(request.group_ids);
        let describe = |id: &GroupId| api.ask_named_group(Request::describe_consumer(id.clone()), access);
        let answers = api.join_in_batches(ids.iter().map(describe)).await;
        let groups = ids.into_iter().zip(answers).map(|(id, answer)| {
            let described =
                answer.and_then(|group| check_topics(group, access)).unwrap_or_else(|Denial { code, message }| {
                    DescribedGroup::default().with_error_code(code.code()).with_error_message(message.map(Into::into))
                });
            let is_listed = request.include_authorized_operations && described.error_code == 0;
            described.with_authorized_operations(access.listed(is_listed, Resource::Group(&id))).with_group_id(id)
        });
        api.respond_with(call, ConsumerGroupDescribeResponse::default().with_groups(groups.collect())).await
    }
}

impl_answer! { ConsumerGroupDescribeResponse, errors: groups.error_code }

/// A description without some of its partitions would mislead, so a hidden topic hides the whole.
fn check_topics(group: DescribedGroup, access: &Access) -> Result<DescribedGroup, Denial> {
    let assignments = group.members.iter().flat_map(|member| [&member.assignment, &member.target_assignment]);
    let refusal = |code: ErrorCode| Denial::new(code, "The group reads a topic that the user may not describe.");
    for topic in assignments.flat_map(|assignment| &assignment.topic_partitions) {
        access.check(Operation::Describe, Resource::Topic(&topic.topic_name)).map_err(refusal)?;
    }
    Ok(group)
}
