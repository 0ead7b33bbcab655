//! Reads partitions of one topic from their leaders, outside any group.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Context, Result};
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;

use super::Cluster;
use super::failure::accepted;
use super::layout::{Layout, Node, TopicPartition, topic_name};
use super::records::{Record, unpack};
use crate::protocol::batch::{HEADER_LEN, Header};
use crate::protocol::marker::Marker;

const PARTITION_BYTES: i32 = 1 << 20;
const RESPONSE_BYTES: i32 = 16 << 20;
/// Shared among the leaders, which are asked in turn.
const IDLE_WAIT_MS: i32 = 200;

pub struct Fetched {
    pub partition: i32,
    pub offset: i64,
    pub record: Record,
}

pub struct Reader {
    topic: String,
    /// The offsets that are still to be read. Finished partitions are removed.
    left: BTreeMap<i32, Range<i64>>,
    committed_only: bool,
    /// `None` after a failure, which may mean that a leader has changed.
    layout: Option<Layout>,
    is_idle: bool,
}

impl Reader {
    pub fn new(topic: &str, mut ranges: BTreeMap<i32, Range<i64>>, committed_only: bool) -> Self {
        ranges.retain(|_, range| !range.is_empty());
        Self { topic: topic.to_owned(), left: ranges, committed_only, layout: None, is_idle: false }
    }

    pub fn is_done(&self) -> bool {
        self.left.is_empty()
    }

    /// Asks each leader once. What was read comes before any error, which the next call meets again.
    pub fn poll(&mut self, cluster: &mut Cluster) -> Result<Vec<Fetched>> {
        let mut fetched = Vec::new();
        cluster.retrying(|cluster| match self.ask_leaders(cluster, &mut fetched) {
            Err(error) if fetched.is_empty() => Err(error),
            _ => Ok(()),
        })?;
        self.is_idle = fetched.is_empty();
        self.left.retain(|_, range| !range.is_empty());
        Ok(fetched)
    }

    /// One partition's failure does not keep the others from being read.
    fn ask_leaders(&mut self, cluster: &mut Cluster, fetched: &mut Vec<Fetched>) -> Result<()> {
        let layout = self.layout.take().map_or_else(|| cluster.layout_of([&self.topic]), Ok)?;
        let (mut led, mut outcome) = (BTreeMap::<Node, Vec<_>>::new(), Ok(()));
        for (&index, range) in &self.left {
            let asked = FetchPartition::default().with_partition(index).with_fetch_offset(range.start);
            match layout.leader(&TopicPartition::new(&self.topic, index)) {
                Ok(leader) => led.entry(leader).or_default().push(asked.with_partition_max_bytes(PARTITION_BYTES)),
                Err(error) => outcome = Err(error),
            }
        }
        let topic = FetchTopic::default().with_topic(topic_name(&self.topic));
        let topic = topic.with_topic_id(layout.topic(&self.topic)?.id.0);
        let request = FetchRequest::default()
            .with_max_wait_ms(if self.is_idle { (IDLE_WAIT_MS / led.len().max(1) as i32).max(1) } else { 0 })
            .with_min_bytes(1)
            .with_max_bytes(RESPONSE_BYTES)
            .with_isolation_level(self.committed_only.into());
        for (leader, asked) in led {
            let request = request.clone().with_topics(vec![topic.clone().with_partitions(asked)]);
            outcome = outcome.and(self.ask(cluster, leader, &request, fetched));
        }
        outcome.map(|()| self.layout = Some(layout))
    }

    fn ask(&mut self, cluster: &mut Cluster, node: Node, request: &FetchRequest, out: &mut Vec<Fetched>) -> Result<()> {
        let response = cluster.call(node, request)?;
        let mut outcome = accepted(response.error_code, None);
        for data in response.responses.iter().flat_map(|topic| &topic.partitions) {
            if let Some(range) = self.left.get_mut(&data.partition_index) {
                let taken = take(data, range, out);
                let place = || format!("cannot read {}-{} at offset {}", self.topic, data.partition_index, range.start);
                outcome = outcome.and(taken.with_context(place));
            }
        }
        outcome
    }
}

/// Moves `range` past the batches in `data`, and keeps their records but for markers and aborted transactions.
fn take(data: &PartitionData, range: &mut Range<i64>, out: &mut Vec<Fetched>) -> Result<()> {
    accepted(data.error_code, None)?;
    let aborted = data.aborted_transactions.iter().flatten();
    let mut ahead: BTreeSet<_> = aborted.map(|aborted| (aborted.first_offset, aborted.producer_id.0)).collect();
    let mut aborting = BTreeSet::new();
    let mut rest = data.records.as_deref().unwrap_or_default();
    while rest.len() >= HEADER_LEN {
        let header = Header::parse(rest).context("the broker sent something other than a batch")?;
        // Kafka may end a response in the middle of a batch.
        let Some(batch) = rest.split_off(..header.len) else { break };
        while ahead.first().is_some_and(|&(first, _)| first <= header.last_offset().0) {
            aborting.extend(ahead.pop_first().map(|(_, producer)| producer));
        }
        if let Some(marker) = Marker::read(batch) {
            aborting.remove(&marker.producer_id);
        }
        let is_aborted = header.is_transactional() && aborting.contains(&header.producer_id);
        if !header.is_control() && !is_aborted {
            let wanted = unpack(&header, batch)?.into_iter().filter(|(offset, _)| range.contains(offset));
            out.extend(wanted.map(|(offset, record)| Fetched { partition: data.partition_index, offset, record }));
        }
        range.start = range.start.max(header.next_offset().0);
    }
    Ok(())
}
