//! Finding groups' coordinators and reading their offsets.

use std::collections::BTreeMap;
use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::{FindCoordinatorRequest, GroupId, OffsetFetchRequest};

use super::topics::Topic;
use crate::client::Connection;
use crate::client::failure::accepted;
use crate::client::layout::address;
use crate::types::{ErrorCode, Offset};

/// The first versions that take many groups at once.
const BATCHED_FIND: i16 = 4;
const BATCHED_FETCH: i16 = 8;
/// Short, since the wait for a coordinator gets measured.
const RETRY_AFTER: Duration = Duration::from_millis(5);

#[derive(Debug, thiserror::Error)]
#[error("its coordinator is not ready")]
struct NotReady;

/// Repeats `attempt` while a coordinator is being chosen or is loading; any other error ends it at once.
pub fn while_loading<T>(timeout: Duration, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + timeout;
    loop {
        match attempt() {
            Err(error) if error.is::<NotReady>() && Instant::now() < deadline => thread::sleep(RETRY_AFTER),
            outcome => return outcome,
        }
    }
}

/// The address of each group's coordinator.
pub fn find_coordinators(connection: &mut Connection, groups: &[String]) -> Result<Vec<String>> {
    let mut found = BTreeMap::new();
    if connection.version::<FindCoordinatorRequest>()? >= BATCHED_FIND {
        let keys = groups.iter().map(|group| group.clone().into()).collect();
        for answer in connection.call(&FindCoordinatorRequest::default().with_coordinator_keys(keys))?.coordinators {
            check_group(&answer.key, answer.error_code)?;
            found.insert(answer.key.to_string(), address(&answer.host, answer.port));
        }
    } else {
        for group in groups {
            let answer = connection.call(&FindCoordinatorRequest::default().with_key(group.clone().into()))?;
            check_group(group, answer.error_code)?;
            found.insert(group.clone(), address(&answer.host, answer.port));
        }
    }
    in_order(groups, found)
}

/// What each group has committed for each of `partitions`. `connection` is to their coordinator.
pub fn fetch_offsets(
    connection: &mut Connection,
    groups: &[String],
    topic: &Topic,
    partitions: Range<i32>,
) -> Result<Vec<Vec<Option<Offset>>>> {
    let (mut found, indexes) = (BTreeMap::new(), Vec::from_iter(partitions.clone()));
    let id = |group: &String| GroupId(group.clone().into());
    if connection.version::<OffsetFetchRequest>()? >= BATCHED_FETCH {
        let wanted = OffsetFetchRequestTopics::default().with_name(topic.name.clone()).with_topic_id(topic.id.0);
        let ask = OffsetFetchRequestGroup::default().with_topics(Some(vec![wanted.with_partition_indexes(indexes)]));
        let asked = groups.iter().map(|group| ask.clone().with_group_id(id(group))).collect();
        for answer in connection.call(&OffsetFetchRequest::default().with_groups(asked))?.groups {
            check_group(&answer.group_id, answer.error_code)?;
            let held = answer.topics.iter().flat_map(|topic| &topic.partitions);
            let held = held.map(|p| (p.partition_index, p.error_code, p.committed_offset));
            found.insert(answer.group_id.to_string(), offsets(&answer.group_id, held, partitions.clone())?);
        }
    } else {
        let wanted = OffsetFetchRequestTopic::default().with_name(topic.name.clone()).with_partition_indexes(indexes);
        let request = OffsetFetchRequest::default().with_topics(Some(vec![wanted]));
        for group in groups {
            let answer = connection.call(&request.clone().with_group_id(id(group)))?;
            check_group(group, answer.error_code)?;
            let held = answer.topics.iter().flat_map(|topic| &topic.partitions);
            let held = held.map(|p| (p.partition_index, p.error_code, p.committed_offset));
            found.insert(group.clone(), offsets(group, held, partitions.clone())?);
        }
    }
    in_order(groups, found)
}

/// `held` gives partitions with their error codes and offsets, in any order.
fn offsets(
    group: &str,
    held: impl Iterator<Item = (i32, i16, i64)>,
    partitions: Range<i32>,
) -> Result<Vec<Option<Offset>>> {
    let mut offsets = vec![None; partitions.len()];
    for (partition, code, offset) in held.filter(|(partition, ..)| partitions.contains(partition)) {
        check_group(group, code)?;
        offsets[(partition - partitions.start) as usize] = (offset >= 0).then_some(Offset(offset));
    }
    Ok(offsets)
}

fn check_group(group: &str, code: i16) -> Result<()> {
    use ErrorCode::{CoordinatorLoadInProgress, CoordinatorNotAvailable, NotCoordinator};
    // A broker may be named as a coordinator before it has heard so itself.
    let outcome = match ErrorCode::try_from_code(code) {
        Some(CoordinatorLoadInProgress | CoordinatorNotAvailable | NotCoordinator) => {
            accepted(code, None).context(NotReady)
        }
        _ => accepted(code, None),
    };
    outcome.with_context(|| format!("group {group}"))
}

fn in_order<T>(groups: &[String], mut found: BTreeMap<String, T>) -> Result<Vec<T>> {
    let take = |group| found.remove(group).with_context(|| format!("the broker says nothing of group {group}"));
    groups.iter().map(take).collect()
}
