//! An OffsetCommit request, encoded once and patched for each send, and the check of its answer.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::{GroupId, OffsetCommitRequest, OffsetCommitResponse};

use super::groups::{Groups, NAME_DIGITS};
use crate::client::failure::accepted;
use crate::load::tally::Counts;
use crate::protocol::exchange::{decode_response, encode_request, set_correlation_id};
use crate::types::Offset;

pub struct Frame {
    pub counts: Counts,
    version: i16,
    bytes: Vec<u8>,
    digits_at: usize,
    offsets_at: Vec<usize>,
}

impl Frame {
    /// With no member and no generation, as from a consumer that assigns itself its partitions.
    pub fn new(groups: &Groups, version: i16) -> Result<Self> {
        let encode = |group, offset| -> Result<Vec<u8>> {
            let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
            let partitions = (0..groups.partitions).map(|index| partition.clone().with_partition_index(index));
            let topic = OffsetCommitRequestTopic::default().with_partitions(partitions.collect());
            let topic = topic.with_name(groups.topic.name.clone()).with_topic_id(groups.topic.id.0);
            let request = OffsetCommitRequest::default().with_group_id(GroupId(groups.name(group).into()));
            let mut frame = Vec::new();
            encode_request(&request.with_topics(vec![topic]), version, 0, &mut frame)?;
            Ok(frame)
        };
        // Finding the fields by comparison leaves the layout of each version to the encoder.
        let bytes = encode(0, 0)?;
        let differences = |other: Vec<u8>| Vec::from_iter((0..bytes.len()).filter(|&at| bytes[at] != other[at]));
        let digits_at = differences(encode(1, 0)?)[0] + 1 - NAME_DIGITS;
        let offsets_at = differences(encode(0, -1)?).into_iter().step_by(size_of::<i64>()).collect();
        let counts = Counts::batch(groups.partitions as u64, bytes.len());
        Ok(Self { counts, version, bytes, digits_at, offsets_at })
    }

    pub fn append(&self, out: &mut Vec<u8>, correlation_id: i32, mut group: u32, first: Offset) {
        let start = out.len();
        out.extend_from_slice(&self.bytes);
        let frame = &mut out[start..];
        set_correlation_id(frame, correlation_id);
        for digit in frame[self.digits_at..][..NAME_DIGITS].iter_mut().rev() {
            (*digit, group) = (b'0' + (group % 10) as u8, group / 10);
        }
        for (&at, offset) in self.offsets_at.iter().zip(first.0..) {
            frame[at..][..size_of::<i64>()].copy_from_slice(&offset.to_be_bytes());
        }
    }

    pub fn check_answer(&self, answer: &[u8]) -> Result<()> {
        let response: OffsetCommitResponse = decode_response(Bytes::copy_from_slice(answer), self.version)?;
        let partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
        for partition in partitions.clone() {
            accepted(partition.error_code, None).with_context(|| format!("partition {}", partition.partition_index))?;
        }
        ensure!(partitions.count() == self.offsets_at.len(), "the answer does not cover each partition");
        Ok(())
    }
}
