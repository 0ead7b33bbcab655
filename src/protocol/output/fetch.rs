//! Encodes a Fetch response around its records, which kafka-protocol would want in one piece and then copy.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use bytes::{BufMut, Bytes};
use kafka_protocol::messages::FetchResponse;
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::protocol::Encodable;

use super::Output;
use crate::protocol::varint;

/// Not the crate's range: a version that it gains later has to be added here by hand.
const VERSIONS: std::ops::RangeInclusive<i16> = 4..=18;

pub fn encode(out: &mut Output, version: i16, body: &FetchResponse, records: Vec<Vec<Bytes>>) -> Result<()> {
    ensure!(VERSIONS.contains(&version), "there is no version {version} of Fetch");
    let mut writer = Writer { out, version, flexible: version >= 12, records: records.into_iter() };
    writer.response(body)?;
    ensure!(writer.records.len() == 0, "there are records for more partitions than the response has");
    Ok(())
}

struct Writer<'a> {
    out: &'a mut Output,
    version: i16,
    flexible: bool,
    records: std::vec::IntoIter<Vec<Bytes>>,
}

impl Writer<'_> {
    fn response(&mut self, body: &FetchResponse) -> Result<()> {
        self.buf().put_i32(body.throttle_time_ms);
        if self.version >= 7 {
            self.buf().put_i16(body.error_code);
            self.buf().put_i32(body.session_id);
        } else {
            ensure!(body.session_id == 0, "Fetch has no sessions before version 7");
        }
        self.length(body.responses.len());
        body.responses.iter().try_for_each(|topic| self.topic(topic))?;
        if !self.flexible {
            return Ok(());
        }

        let has_endpoints = self.version >= 16 && !body.node_endpoints.is_empty();
        self.varint(usize::from(has_endpoints) + body.unknown_tagged_fields.len());
        if has_endpoints {
            let mut endpoints = Vec::new();
            varint::put_unsigned(&mut endpoints, body.node_endpoints.len() as u64 + 1);
            body.node_endpoints.iter().try_for_each(|node| node.encode(&mut endpoints, self.version))?;
            self.tagged_bytes(0, &endpoints);
        }
        self.unknown_tags(&body.unknown_tagged_fields);
        Ok(())
    }

    fn topic(&mut self, topic: &FetchableTopicResponse) -> Result<()> {
        if self.version >= 13 {
            self.buf().extend_from_slice(topic.topic_id.as_bytes());
        } else {
            let name = topic.topic.as_bytes();
            if self.flexible {
                self.length(name.len());
            } else {
                self.buf().put_i16(name.len().try_into().context("the topic name is too long")?);
            }
            self.buf().extend_from_slice(name);
        }
        self.length(topic.partitions.len());
        topic.partitions.iter().try_for_each(|partition| self.partition(partition))?;
        if self.flexible {
            self.varint(topic.unknown_tagged_fields.len());
            self.unknown_tags(&topic.unknown_tagged_fields);
        }
        Ok(())
    }

    fn partition(&mut self, partition: &PartitionData) -> Result<()> {
        let version = self.version;
        self.buf().put_i32(partition.partition_index);
        self.buf().put_i16(partition.error_code);
        self.buf().put_i64(partition.high_watermark);
        self.buf().put_i64(partition.last_stable_offset);
        if version >= 5 {
            self.buf().put_i64(partition.log_start_offset);
        }
        match &partition.aborted_transactions {
            Some(aborted) => {
                self.length(aborted.len());
                aborted.iter().try_for_each(|transaction| transaction.encode(self.buf(), version))?;
            }
            None if self.flexible => self.varint(0),
            None => self.buf().put_i32(-1),
        }
        if version >= 11 {
            self.buf().put_i32(partition.preferred_read_replica.0);
        } else {
            ensure!(partition.preferred_read_replica.0 == -1, "Fetch has no preferred replica before version 11");
        }

        let pieces = self.records.next().context("there are records for fewer partitions than the response has")?;
        self.length(pieces.iter().map(Bytes::len).sum());
        pieces.into_iter().for_each(|piece| self.out.push_piece(piece));
        if !self.flexible {
            return Ok(());
        }

        let diverging = unless_default(&partition.diverging_epoch);
        let leader = unless_default(&partition.current_leader);
        let snapshot = unless_default(&partition.snapshot_id);
        let known = usize::from(diverging.is_some()) + usize::from(leader.is_some()) + usize::from(snapshot.is_some());
        self.varint(known + partition.unknown_tagged_fields.len());
        self.tagged_struct(0, diverging)?;
        self.tagged_struct(1, leader)?;
        self.tagged_struct(2, snapshot)?;
        self.unknown_tags(&partition.unknown_tagged_fields);
        Ok(())
    }

    fn tagged_struct(&mut self, tag: usize, value: Option<&impl Encodable>) -> Result<()> {
        let Some(value) = value else { return Ok(()) };
        self.varint(tag);
        self.varint(value.compute_size(self.version)?);
        value.encode(&mut self.out.copied, self.version)
    }

    fn tagged_bytes(&mut self, tag: usize, value: &[u8]) {
        self.varint(tag);
        self.varint(value.len());
        self.buf().extend_from_slice(value);
    }

    fn unknown_tags(&mut self, tags: &BTreeMap<i32, Bytes>) {
        tags.iter().for_each(|(tag, value)| self.tagged_bytes(tag.cast_unsigned() as usize, value));
    }

    /// A length too large for the field also makes the frame too large, which is refused as a whole.
    fn length(&mut self, len: usize) {
        if self.flexible { self.varint(len + 1) } else { self.buf().put_i32(len as i32) }
    }

    fn varint(&mut self, value: usize) {
        varint::put_unsigned(self.buf(), value as u64);
    }

    fn buf(&mut self) -> &mut Vec<u8> {
        &mut self.out.copied
    }
}

/// A tagged field at its default is left out.
fn unless_default<T: Default + PartialEq>(value: &T) -> Option<&T> {
    (*value != T::default()).then_some(value)
}
