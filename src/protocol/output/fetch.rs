//! Writes a Fetch response directly, around records that kafka-protocol would want in one piece and then copy.

use anyhow::{Context, Result, ensure};
use bytes::{BufMut, Bytes};
use kafka_protocol::messages::FetchResponse;
use kafka_protocol::messages::fetch_response::{AbortedTransaction, EpochEndOffset, LeaderIdAndEpoch, NodeEndpoint};
use kafka_protocol::protocol::{Encodable, HeaderVersion};

use super::{MIN_HELD_LEN, Output};
use crate::protocol::cursor::TopicKey;
use crate::protocol::fetch::{ENDPOINTS_FROM, FLEXIBLE_FROM, LOG_START_FROM, RACK_FROM, SESSIONS_FROM};
use crate::protocol::varint;

/// Not the crate's range: a version that it gains later has to be added here by hand.
const VERSIONS: std::ops::RangeInclusive<i16> = 4..=18;
/// The most that a partition without records or tagged fields takes.
const PARTITION_BYTES: usize = 42;
/// Enough for the rest of a response with one topic.
const OTHER_BYTES: usize = 320;

#[derive(Clone, Copy, Default)]
pub struct FetchHead {
    pub throttle_ms: i32,
    pub error: i16,
    pub session_id: i32,
}

/// What is said of every partition.
#[derive(Clone, Copy)]
pub struct PartitionHead {
    pub index: i32,
    pub error: i16,
    pub high_watermark: i64,
    pub last_stable: i64,
    pub log_start: i64,
}

#[derive(Default)]
pub struct PartitionBody {
    pub aborted: Option<Vec<AbortedTransaction>>,
    pub preferred_replica: Option<i32>,
    pub records: Vec<Bytes>,
    pub diverging_epoch: Option<EpochEndOffset>,
    pub current_leader: Option<LeaderIdAndEpoch>,
}

/// The calls follow the response's layout: `topics`, and for each `topic`, its partitions and `end_topic`.
pub struct FetchWriter<'a> {
    out: &'a mut Output,
    version: i16,
}

impl Output {
    /// As `push_response`. `write` adds the topics, and gives the nodes that they name.
    pub fn push_fetch(
        &mut self,
        correlation_id: i32,
        version: i16,
        head: FetchHead,
        write: impl FnOnce(&mut FetchWriter) -> Result<Vec<NodeEndpoint>>,
    ) -> Result<()> {
        ensure!(VERSIONS.contains(&version), "there is no version {version} of Fetch");
        ensure!(version >= SESSIONS_FROM || head.session_id == 0, "Fetch has no sessions before version 7");
        self.push_frame(correlation_id, FetchResponse::header_version(version), |out| {
            out.copied.put_i32(head.throttle_ms);
            if version >= SESSIONS_FROM {
                out.copied.put_i16(head.error);
                out.copied.put_i32(head.session_id);
            }
            let mut writer = FetchWriter { out, version };
            let endpoints = write(&mut writer)?;
            writer.endpoints(&endpoints)
        })
    }

    /// Growing step by step would copy the small pieces a second time.
    pub fn reserve_for_fetch<'a>(&mut self, partitions: usize, pieces: impl Iterator<Item = &'a Bytes>) {
        let copied: usize = pieces.map(Bytes::len).filter(|&len| len < MIN_HELD_LEN).sum();
        self.copied.reserve(OTHER_BYTES + partitions * PARTITION_BYTES + copied);
    }
}

impl FetchWriter<'_> {
    pub fn topics(&mut self, count: usize) {
        self.length(count);
    }

    pub fn topic(&mut self, key: TopicKey, partitions: usize) -> Result<()> {
        match key {
            TopicKey::Id(id) => self.buf().extend_from_slice(id.0.as_bytes()),
            TopicKey::Name(name) => {
                if self.is_flexible() {
                    self.length(name.len());
                } else {
                    self.buf().put_i16(name.len().try_into().context("the topic name is too long")?);
                }
                self.buf().extend_from_slice(name.as_bytes());
            }
        }
        self.length(partitions);
        Ok(())
    }

    pub fn end_topic(&mut self) {
        if self.is_flexible() {
            self.varint(0);
        }
    }

    /// As `partition`, for a body that has nothing but perhaps an empty list of aborted transactions.
    #[inline]
    pub fn empty_partition(&mut self, head: PartitionHead, lists_aborted: bool) {
        self.partition_head(head);
        let (version, buf) = (self.version, self.buf());
        if version >= FLEXIBLE_FROM {
            return buf.extend_from_slice(&[u8::from(lists_aborted), 0xff, 0xff, 0xff, 0xff, 1, 0]);
        }
        buf.extend_from_slice(&(i32::from(lists_aborted) - 1).to_be_bytes());
        if version >= RACK_FROM {
            buf.extend_from_slice(&[0xff; 4]);
        }
        buf.extend_from_slice(&[0; 4]);
    }

    pub fn partition(&mut self, head: PartitionHead, body: PartitionBody) -> Result<()> {
        let version = self.version;
        self.partition_head(head);
        match &body.aborted {
            Some(aborted) => {
                self.length(aborted.len());
                aborted.iter().try_for_each(|transaction| transaction.encode(self.buf(), version))?;
            }
            None if self.is_flexible() => self.varint(0),
            None => self.buf().put_i32(-1),
        }
        if version >= RACK_FROM {
            self.buf().put_i32(body.preferred_replica.unwrap_or(-1));
        } else {
            ensure!(body.preferred_replica.is_none(), "Fetch has no preferred replica before version 11");
        }
        self.length(body.records.iter().map(Bytes::len).sum());
        body.records.into_iter().for_each(|piece| self.out.push_piece(piece));
        if !self.is_flexible() {
            return Ok(());
        }
        let (diverging, leader) = (unless_default(body.diverging_epoch), unless_default(body.current_leader));
        self.varint(usize::from(diverging.is_some()) + usize::from(leader.is_some()));
        self.tagged_struct(0, diverging)?;
        self.tagged_struct(1, leader)
    }

    #[inline]
    fn partition_head(&mut self, head: PartitionHead) {
        let mut bytes = [0; 22];
        bytes[..4].copy_from_slice(&head.index.to_be_bytes());
        bytes[4..6].copy_from_slice(&head.error.to_be_bytes());
        bytes[6..14].copy_from_slice(&head.high_watermark.to_be_bytes());
        bytes[14..].copy_from_slice(&head.last_stable.to_be_bytes());
        self.buf().extend_from_slice(&bytes);
        if self.version >= LOG_START_FROM {
            self.buf().extend_from_slice(&head.log_start.to_be_bytes());
        }
    }

    fn endpoints(&mut self, nodes: &[NodeEndpoint]) -> Result<()> {
        let has_any = self.version >= ENDPOINTS_FROM && !nodes.is_empty();
        if self.is_flexible() {
            self.varint(usize::from(has_any));
        }
        if has_any {
            let mut list = Vec::new();
            varint::put_unsigned(&mut list, nodes.len() as u64 + 1);
            nodes.iter().try_for_each(|node| node.encode(&mut list, self.version))?;
            self.varint(0);
            self.varint(list.len());
            self.buf().extend_from_slice(&list);
        }
        Ok(())
    }

    fn tagged_struct(&mut self, tag: usize, value: Option<impl Encodable>) -> Result<()> {
        let Some(value) = value else { return Ok(()) };
        self.varint(tag);
        self.varint(value.compute_size(self.version)?);
        value.encode(&mut self.out.copied, self.version)
    }

    /// A length too large for the field also makes the frame too large, which is refused as a whole.
    fn length(&mut self, len: usize) {
        if self.is_flexible() { self.varint(len + 1) } else { self.buf().put_i32(len as i32) }
    }

    fn varint(&mut self, value: usize) {
        varint::put_unsigned(self.buf(), value as u64);
    }

    fn is_flexible(&self) -> bool {
        self.version >= FLEXIBLE_FROM
    }

    fn buf(&mut self) -> &mut Vec<u8> {
        &mut self.out.copied
    }
}

/// A tagged field at its default is left out.
fn unless_default<T: Default + PartialEq>(value: Option<T>) -> Option<T> {
    value.filter(|value| *value != T::default())
}
