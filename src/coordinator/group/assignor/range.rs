//! The `range` assignor: each topic is cut into consecutive runs, one for each subscriber in order.
//!
//! It ignores current assignments, because keeping them would break co-partitioning.

use std::iter::repeat_n;

use super::numbering::{Numbering, Owners, Topic};

pub fn owners(numbering: &Numbering) -> Owners {
    numbering.topics.iter().map(split).collect()
}

fn split(topic: &Topic) -> Vec<Option<usize>> {
    let subscribers = topic.subscribers.count();
    let run = |rank: usize| topic.partitions / subscribers + usize::from(rank < topic.partitions % subscribers);
    let served = topic.subscribers.iter().take(topic.partitions);
    served.enumerate().flat_map(|(rank, member)| repeat_n(Some(member), run(rank))).collect()
}
