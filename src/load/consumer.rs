//! One connection that fetches.
//!
//! A fetch needs the offsets that the one before it ended at, so only fetches for different partitions can overlap.
//! The connection's partitions are therefore split into sets, each with one fetch in flight.

use std::collections::VecDeque;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use rustc_hash::FxHashMap;

use super::check::{Checked, Checker, Position};
use super::link::Link;
use super::response::{FetchReader, Piece};
use super::topic::Topic;
use crate::types::Offset;

/// Small enough to stay in the CPU's cache between the kernel's copy and our checksum.
pub const READ_SIZE: usize = 128 << 10;
/// So that a socket that is never empty cannot starve the others.
const READS_PER_TURN: usize = 8;
const MAX_WAIT_MS: i32 = 500;
/// The default of Kafka's clients.
const MAX_FETCH_BYTES: i32 = 50 << 20;

/// What all fetches of a run have in common.
pub struct Fetching {
    pub topic: Arc<Topic>,
    pub version: i16,
    pub partition_bytes: i32,
    /// The offsets to read, by partition.
    pub ranges: Vec<Range<Offset>>,
    pub passes: u32,
    /// The end of each range follows the high watermark.
    pub catches_up: bool,
}

pub enum Arrival {
    Batch { partition: i32, batch: Checked },
    Response { sent: Instant },
}

struct Cursor {
    position: Position,
    end: Offset,
    passes_left: u32,
}

struct Fetch {
    correlation_id: i32,
    sent: Instant,
    set: Vec<i32>,
}

pub struct Consumer {
    pub link: Link,
    fetching: Arc<Fetching>,
    cursors: FxHashMap<i32, Cursor>,
    idle_sets: Vec<Vec<i32>>,
    in_flight: VecDeque<Fetch>,
    reader: FetchReader,
    wanted: usize,
}

impl Consumer {
    pub fn new(link: Link, sets: Vec<Vec<i32>>, fetching: Arc<Fetching>) -> Self {
        let cursor = |&partition: &i32| {
            let Range { start, end } = fetching.ranges[partition as usize];
            (partition, Cursor { position: Position::at(start), end, passes_left: fetching.passes - 1 })
        };
        let (cursors, reader) = (sets.iter().flatten().map(cursor).collect(), FetchReader::new(fetching.version));
        Self { link, fetching, cursors, idle_sets: sets, in_flight: VecDeque::new(), reader, wanted: 1 }
    }

    pub fn partitions(&self) -> impl Iterator<Item = i32> {
        self.cursors.keys().copied()
    }

    pub fn is_finished(&self) -> bool {
        self.idle_sets.is_empty() && self.in_flight.is_empty()
    }

    /// Reads and writes what it can. Breaks as soon as `deliver` does.
    pub fn turn(
        &mut self,
        checker: &mut Checker,
        mut deliver: impl FnMut(Arrival) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        self.send_fetches()?;
        for _ in 0..READS_PER_TURN {
            if !self.link.inbox.readable() {
                break;
            }
            self.link.inbox.fill(&mut self.link.socket, self.wanted)?;
            if self.take_arrivals(checker, &mut deliver)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
            self.send_fetches()?;
        }
        Ok(ControlFlow::Continue(()))
    }

    fn take_arrivals(
        &mut self,
        checker: &mut Checker,
        deliver: &mut impl FnMut(Arrival) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let (mut input, mut progressed) = (self.link.inbox.unread(), false);
        self.wanted = loop {
            let flow = match self.reader.next(&mut input)? {
                Piece::Want(count) => break count,
                Piece::Begin { correlation_id } => {
                    let expected = self.in_flight.front().map(|fetch| fetch.correlation_id);
                    ensure!(expected == Some(correlation_id), "an answer came out of order");
                    continue;
                }
                Piece::Batch { partition, bytes } => {
                    let cursor = self.cursors.get_mut(&partition);
                    let cursor = cursor.with_context(|| format!("partition {partition} was not asked for"))?;
                    let offset = cursor.position.next();
                    if self.fetching.catches_up {
                        cursor.end = self.reader.high_watermark;
                    }
                    if offset >= cursor.end {
                        continue; // Written since the run began.
                    }
                    progressed = true;
                    checker
                        .check(bytes, &mut cursor.position)
                        .and_then(|batch| deliver(Arrival::Batch { partition, batch }))
                        .with_context(|| format!("the batch at offset {offset} of partition {partition}"))?
                }
                Piece::End => {
                    let fetch = self.in_flight.pop_front().expect("its answer began");
                    self.idle_sets.push(fetch.set);
                    deliver(Arrival::Response { sent: fetch.sent })?
                }
            };
            if flow.is_break() {
                return Ok(flow);
            }
        };
        let left = input.len();
        self.link.inbox.keep(left);
        if progressed {
            self.link.stall.end();
        }
        Ok(ControlFlow::Continue(()))
    }

    fn send_fetches(&mut self) -> Result<()> {
        while let Some(mut set) = self.idle_sets.pop() {
            set.retain(|&partition| self.rewind_or_go_on(partition));
            if !set.is_empty() {
                let correlation_id = self.link.queue(&self.request(&set), self.fetching.version)?;
                set.rotate_left(1); // A full response leaves out the last partitions, so none may always be last.
                self.in_flight.push_back(Fetch { correlation_id, sent: Instant::now(), set });
            }
        }
        self.link.flush()
    }

    /// Whether the partition has more to read, in this pass or another.
    fn rewind_or_go_on(&mut self, partition: i32) -> bool {
        let start = self.fetching.ranges[partition as usize].start;
        let cursor = self.cursors.get_mut(&partition).expect("each partition of a set has a cursor");
        if cursor.position.next() >= cursor.end && cursor.passes_left > 0 {
            (cursor.position, cursor.passes_left) = (Position::at(start), cursor.passes_left - 1);
        }
        cursor.position.next() < cursor.end
    }

    fn request(&self, set: &[i32]) -> FetchRequest {
        let Fetching { topic, partition_bytes, .. } = &*self.fetching;
        let ask = |partition: &i32| {
            FetchPartition::default()
                .with_partition(*partition)
                .with_fetch_offset(self.cursors[partition].position.next().0)
                .with_partition_max_bytes(*partition_bytes)
        };
        let wanted = FetchTopic::default().with_topic(topic.name.clone()).with_topic_id(topic.id.0);
        FetchRequest::default()
            .with_max_wait_ms(MAX_WAIT_MS)
            .with_min_bytes(1)
            .with_max_bytes(MAX_FETCH_BYTES.max(*partition_bytes))
            .with_topics(vec![wanted.with_partitions(set.iter().map(ask).collect())])
    }
}
