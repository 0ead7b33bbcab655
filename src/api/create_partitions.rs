//! CreatePartitions. The count is the new total, and an assignment covers the added partitions only.

use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use super::convert::{node_ids, without_repeats};
use super::prelude::*;
use crate::controller::{Command, MorePartitions};

impl Handler for CreatePartitionsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=3;
    const SHAPE: Shape = shape! {
        topics: [{ name: string, count: i32, assignments: [{ broker_ids: [i32] }] }],
        timeout_ms: i32,
        validate_only: bool,
    };
    const RULE: Rule = Rule::EachResource;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let request: Self = call.decode()?;
        let topics = without_repeats(request.topics, |topic| topic.name.clone());
        let commands = topics.iter().map(|(topic, unique)| {
            unique.clone()?;
            access.require(Operation::Alter, Resource::Topic(&topic.name))?;
            let assignment =
                topic.assignments.as_ref().map(|all| all.iter().map(|it| node_ids(&it.broker_ids)).collect());
            let (name, validate_only) = (topic.name.to_string(), request.validate_only);
            Ok(Command::AddPartitions(MorePartitions { topic: name, total: topic.count, assignment, validate_only }))
        });
        let outcomes = api.run_commands(access, commands).await;
        let results = topics
            .into_iter()
            .zip(outcomes)
            .map(|((topic, _), outcome)| answer_for!(CreatePartitionsTopicResult, &outcome).with_name(topic.name));
        call.answer(CreatePartitionsResponse::default().with_results(results.collect()))
    }
}

impl_answer! { CreatePartitionsResponse, errors: results.error_code }
