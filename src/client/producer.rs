//! Writes to one topic, one batch at a time. It is idempotent, so a retry after a failover stores nothing twice.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest, TransactionalId};

use super::failure::{accepted, code_of};
use super::layout::{Layout, TopicPartition, topic_name};
use super::records::{Origin, Record, pack};
use super::{Cluster, Target};
use crate::config::Compression;
use crate::types::ErrorCode;

const ACKS_ALL: i16 = -1;

pub struct Producer<'a> {
    cluster: &'a mut Cluster,
    topic: String,
    codec: Compression,
    layout: Layout,
    first: Origin,
    written: BTreeMap<i32, Written>,
}

#[derive(Clone, Copy, Default)]
pub struct Written {
    pub records: i64,
    pub last_offset: i64,
}

impl<'a> Producer<'a> {
    pub fn new(cluster: &'a mut Cluster, topic: &str, codec: Compression) -> Result<Self> {
        let layout = cluster.layout_of([topic])?;
        layout.topic(topic)?;
        let first = cluster.retrying(|cluster| init(cluster, Target::Any, None))?;
        Ok(Self { cluster, topic: topic.to_owned(), codec, layout, first, written: BTreeMap::new() })
    }

    pub fn partitions(&self) -> Result<i32> {
        Ok(self.layout.topic(&self.topic)?.partitions.len().max(1) as i32)
    }

    /// What has been acknowledged, by partition.
    pub fn written(&self) -> &BTreeMap<i32, Written> {
        &self.written
    }

    pub fn send(&mut self, index: i32, records: &[Record]) -> Result<()> {
        match self.send_batch(index, records) {
            Err(error) if records.len() > 1 && code_of(&error) == Some(ErrorCode::MessageTooLarge) => {
                records.chunks(records.len().div_ceil(2)).try_for_each(|half| self.send(index, half))
            }
            outcome => outcome,
        }
    }

    fn send_batch(&mut self, index: i32, records: &[Record]) -> Result<()> {
        let name = TopicPartition::new(&self.topic, index);
        let before = self.written.get(&index).map_or(0, |written| written.records);
        let batch = pack(records, Origin { sequence: before as i32 & i32::MAX, ..self.first }, self.codec);
        let data = TopicProduceData::default()
            .with_name(topic_name(&self.topic))
            .with_topic_id(self.layout.topic(&self.topic)?.id.0)
            .with_partition_data(vec![PartitionProduceData::default().with_index(index).with_records(Some(batch))]);
        let request = ProduceRequest::default().with_acks(ACKS_ALL).with_timeout_ms(self.cluster.timeout_ms());
        let request = request.with_topic_data(vec![data]);

        let mut is_retry = false;
        let base_offset = self.cluster.retrying(|cluster| {
            if std::mem::replace(&mut is_retry, true) {
                self.layout = cluster.layout_of([&name.topic])?;
            }
            let mut response = cluster.call(self.layout.leader(&name)?, &request)?;
            let answer = response.responses.pop().and_then(|mut topic| topic.partition_responses.pop());
            let answer = answer.context("the broker says nothing of the batch")?;
            accepted(answer.error_code, answer.error_message.as_deref()).map(|()| answer.base_offset)
        });
        let count = records.len() as i64;
        let last_offset = base_offset.with_context(|| format!("cannot write to {name}"))? + count - 1;
        self.written.insert(index, Written { records: before + count, last_offset });
        Ok(())
    }
}

/// A new producer id and epoch. For a transactional id, which comes with its timeout, `to` must be the coordinator.
pub fn init(cluster: &mut Cluster, to: Target, transactions: Option<(TransactionalId, Duration)>) -> Result<Origin> {
    let (id, timeout) = transactions.unzip();
    let timeout_ms = timeout.unwrap_or_default().as_millis().try_into().unwrap_or(i32::MAX);
    let request = InitProducerIdRequest::default().with_transactional_id(id).with_transaction_timeout_ms(timeout_ms);
    let response = cluster.call(to, &request)?;
    accepted(response.error_code, None).context("cannot get a producer id")?;
    Ok(Origin { producer_id: response.producer_id.0, producer_epoch: response.producer_epoch, sequence: 0 })
}

/// Where Java's producer puts a key: by its MurmurHash2.
pub fn partition_for(key: &[u8], partitions: i32) -> i32 {
    const SEED: u32 = 0x9747_b28c;
    const MIX: u32 = 0x5bd1_e995;
    let (words, tail) = key.as_chunks();
    let mut hash = words.iter().fold(SEED ^ key.len() as u32, |hash, &word| {
        let word = u32::from_le_bytes(word).wrapping_mul(MIX);
        hash.wrapping_mul(MIX) ^ (word ^ (word >> 24)).wrapping_mul(MIX)
    });
    if !tail.is_empty() {
        hash = (hash ^ tail.iter().rfold(0, |word, &byte| (word << 8) | u32::from(byte))).wrapping_mul(MIX);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(MIX);
    ((hash ^ (hash >> 15)) as i32 & i32::MAX) % partitions
}
