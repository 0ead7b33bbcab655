//! ElectLeaders. Version 0 knows only preferred elections. A null list of topics means all that need an election.
//! An unclean election on request does not need `unclean.leader.election.enable`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse, TopicName};

use super::shapes::{topic_name, verdict};
use super::{Access, Api, Call, Fatal};
use crate::controller::{Command, Outcome, Rejection};
use crate::env::Env;
use crate::metadata::Image;
use crate::protocol::output::Output;
use crate::types::{ErrorCode, Id, PartitionId};

pub const VERSIONS: RangeInclusive<i16> = 0..=2;
const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

type Asked = BTreeMap<TopicName, BTreeSet<PartitionId>>;

impl<E: Env> Api<E> {
    pub(super) async fn elect_leaders(&self, call: Call, access: &Access) -> Result<Output, Fatal> {
        let request: ElectLeadersRequest = call.decode()?;
        let (image, is_for_all) = (self.shard.view().image.clone(), request.topic_partitions.is_none());
        let asked = match request.topic_partitions {
            Some(topics) => named(&image, topics),
            None if request.election_type == UNCLEAN => by_name(&image, image.leaderless()),
            None => by_name(&image, image.brokers.keys().flat_map(|&node| image.displaced_from(node))),
        };
        let ids: Vec<_> = asked.values().flatten().copied().collect();
        let entries = ids.len();
        let outcome = match request.election_type {
            PREFERRED => self.forward(access, Command::ElectPreferred(Some(ids))).await,
            UNCLEAN => self.forward(access, Command::AskUnclean(Some(ids))).await,
            other => Err(Rejection::new(ErrorCode::InvalidRequest, format!("{other} is not a type of election."))),
        };
        let has_own_error = call.version > 0;
        self.respond_sized(call, entries, move || respond(asked, outcome, is_for_all, has_own_error)).await
    }
}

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
    let (code, message) = verdict(&outcome);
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
    ElectLeadersResponse::default().with_replica_election_results(topics.collect()).with_error_code(if has_own_error {
        code
    } else {
        0
    })
}

fn explain(error: ErrorCode) -> Option<&'static str> {
    match error {
        ErrorCode::PreferredLeaderNotAvailable => Some("The first replica is not in the ISR."),
        ErrorCode::EligibleLeadersNotAvailable => Some("No live broker has an undamaged replica."),
        ErrorCode::FencedLeaderEpoch => Some("The partition had a leader meanwhile. Ask again."),
        _ => None,
    }
}
