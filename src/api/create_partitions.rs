//! CreatePartitions. The count is the new total, and an assignment covers the added partitions only.

use std::ops::RangeInclusive;

use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use super::shapes::{node_ids, verdict, without_repeats};
use super::{Access, Api};
use crate::controller::{Command, MorePartitions};
use crate::env::Env;
use crate::security::acl::{Operation, Resource};

pub const VERSIONS: RangeInclusive<i16> = 0..=3;

impl<E: Env> Api<E> {
    pub(super) async fn create_partitions(
        &self,
        request: CreatePartitionsRequest,
        access: &Access,
    ) -> CreatePartitionsResponse {
        let topics = without_repeats(request.topics, |topic| topic.name.clone());
        let commands = topics.iter().map(|(topic, unique)| {
            unique.clone()?;
            access.require(Operation::Alter, Resource::Topic(&topic.name))?;
            Ok(Command::AddPartitions(MorePartitions {
                topic: topic.name.to_string(),
                total: topic.count,
                assignment: topic
                    .assignments
                    .as_ref()
                    .map(|all| all.iter().map(|one| node_ids(&one.broker_ids)).collect()),
                validate_only: request.validate_only,
            }))
        });
        let outcomes = self.run_commands(access, commands).await;
        let results = topics.into_iter().zip(outcomes).map(|((topic, _), outcome)| {
            let (code, message) = verdict(&outcome);
            CreatePartitionsTopicResult::default()
                .with_name(topic.name)
                .with_error_code(code)
                .with_error_message(message)
        });
        CreatePartitionsResponse::default().with_results(results.collect())
    }
}
