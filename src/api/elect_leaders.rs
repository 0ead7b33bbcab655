//! ElectLeaders. Version 0 knows only preferred elections. A null list of topics means all that need an election.
//! An unclean election on request does not need `unclean.leader.election.enable`.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse, TopicName};

use super::convert::{code_and_message, invalid, topic_name};
use super::prelude::*;
use crate::controller::{Command, Outcome, Rejection};
use crate::metadata::Image;
use crate::types::{Id, PartitionId};

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

type Asked = BTreeMap<TopicName, BTreeSet<PartitionId>>;

impl Handler for ElectLeadersRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;
    const SHAPE: Shape = shape! {
        election_type: i8 since 1,
        topic_partitions: [{ topic: string, partitions: [i32] }],
        timeout_ms: i32,
    };
    const RULE: Rule = Rule::Cluster(Operation::Alter);

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let request: Self = call.decode()?;
        let (image, is_for_all) = (api.shard.view().image.clone(), request.topic_partitions.is_none());
        let asked = match request.topic_partitions {
            Some(topics) => named(&image, topics),
            None if request.election_type == UNCLEAN => by_name(&image, image.leaderless()),
            None => by_name(&image, image.brokers.keys().flat_map(|&node| image.displaced_from(node))),
        };
        let ids: Vec<_> = asked.values().flatten().copied().collect();
        let entries = ids.len();
        let outcome = match request.election_type {
            PREFERRED => api.forward(access, Command::ElectPreferred(Some(ids))).await,
            UNCLEAN => api.forward(access, Command::AskUnclean(Some(ids))).await,
            other => Err(invalid(format!("{other} is not a type of election."))),
        };
        let has_own_error = call.version > 0;
        api.respond_sized(call, entries, move || respond(asked, outcome, is_for_all, has_own_error)).await
    }

    fn refusal(call: &Call, code: i16, _: Option<StrBytes>) -> Result<Self::Response, Fatal> {
        let refused = PartitionResult::default().with_error_code(code).with_error_message(None);
        let topics = call.decode::<Self>()?.topic_partitions.into_iter().flatten().map(|topic| {
            let partitions = topic.partitions.into_iter().map(|index| refused.clone().with_partition_id(index));
            ReplicaElectionResult::default().with_topic(topic.topic).with_partition_result(partitions.collect())
        });
        // Version 0 has no error of its own.
        let response = ElectLeadersResponse::default().with_error_code(if call.version > 0 { code } else { 0 });
        Ok(response.with_replica_election_results(topics.collect()))
    }
}

impl_answer! { ElectLeadersResponse, errors: error_code, replica_election_results.partition_result.error_code }

/// An unknown topic gets the nil id, which the controller finds unknown too.
fn named(image: &Image, topics: Vec<TopicPartitions>) -> Asked {
    let mut asked = Asked::new();
    for TopicPartitions { topic: name, partitions, .. } in topics {
        let topic = image.topic_named(&name).map_or(Id::default(), |topic| topic.id);
        asked.entry(name).or_default().extend(partitions.into_iter().map(|index| PartitionId { topic, index }));
    }
    asked
}

fn by_name(image: &Image, ids: impl Iterator<Item = PartitionId>) -> Asked {
    let mut by_id = BTreeMap::<Id, BTreeSet<_>>::new();
    for id in ids {
        by_id.entry(id.topic).or_default().insert(id);
    }
    by_id.into_iter().filter_map(|(topic, ids)| Some((topic_name(&image.topic(topic)?.name), ids))).collect()
}

fn respond(
    asked: Asked,
    outcome: Result<Outcome, Rejection>,
    is_for_all: bool,
    has_own_error: bool,
) -> ElectLeadersResponse {
    let (code, message) = code_and_message(&outcome);
    let mut each = if let Ok(Outcome::Each(each)) = outcome { each } else { Vec::new() }.into_iter();
    let mut describe = |id: PartitionId| {
        let (code, message) = match each.next() {
            Some(Ok(())) => (0, None),
            Some(Err(ErrorCode::ElectionNotNeeded)) if is_for_all => return None,
            Some(Err(error)) => (error.code(), explain(error).map(Into::into)),
            None => (code, message.clone()),
        };
        Some(PartitionResult::default().with_partition_id(id.index).with_error_code(code).with_error_message(message))
    };
    let topics = asked.into_iter().map(|(name, ids)| {
        let results = ids.into_iter().filter_map(&mut describe).collect();
        ReplicaElectionResult::default().with_topic(name).with_partition_result(results)
    });
    let response = ElectLeadersResponse::default().with_error_code(if has_own_error { code } else { 0 });
    response.with_replica_election_results(topics.collect())
}

fn explain(error: ErrorCode) -> Option<&'static str> {
    match error {
        ErrorCode::PreferredLeaderNotAvailable => Some("The first replica is not in the ISR."),
        ErrorCode::EligibleLeadersNotAvailable => Some("No live broker has an undamaged replica."),
        ErrorCode::FencedLeaderEpoch => Some("The partition had a leader meanwhile. Ask again."),
        _ => None,
    }
}
