//! Produce requests, encoded once for each variant of the payload and patched for each send.

use anyhow::Result;
use bytes::Bytes;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};

use super::args::{Acks, Produce};
use super::checksum::BodyCrc;
use super::payload::{self, KEY_LEN, Shape, Stamp, VARIANTS};
use super::tally::Counts;
use super::topic::Topic;
use super::transactor::transactional_id;
use crate::protocol::batch::{HEADER_LEN, Header};
use crate::protocol::exchange::{encode_request, set_correlation_id};

pub struct Template {
    /// All that differs between sends: the frame up to the end of the batch's header, or of the batch if it has keys.
    pub head: Vec<u8>,
    pub tail: Vec<u8>,
    pub counts: Counts,
    /// Of the digits that end the transactional id.
    id_at: Option<usize>,
    partition_at: usize,
    batch_at: usize,
    body: Body,
}

enum Body {
    Fixed(BodyCrc),
    Keyed { keys: u64, places: Vec<usize> },
}

impl Template {
    fn new(
        batch: Bytes,
        shape: Shape,
        keys: Option<u64>,
        encode: impl Fn(i32, Bytes) -> Result<Vec<u8>>,
    ) -> Result<Self> {
        // Finding the fields by comparison leaves the layout of each version to the encoder.
        let (mut head, other) = (encode(0, batch.clone())?, encode(-1, batch.clone())?);
        let partition_at = head.iter().zip(&other).position(|(a, b)| a != b).expect("the partition is in the frame");
        let id = transactional_id(0);
        let is_transactional = Header::parse(&batch).is_some_and(|header| header.is_transactional());
        let id_at = head.windows(id.len()).position(|w| w == id.as_bytes()).filter(|_| is_transactional);
        let id_at = id_at.map(|at| at + id.len() - KEY_LEN);
        let (header, body) = batch.split_at(HEADER_LEN);
        let gap = head[partition_at..].windows(HEADER_LEN).position(|w| w == header).expect("the batch follows it");
        let batch_at = partition_at + gap;
        let (body, changing) = match keys {
            None => (Body::Fixed(BodyCrc::of(body)), HEADER_LEN),
            Some(keys) => (Body::Keyed { keys, places: shape.key_places() }, batch.len()),
        };
        let tail = head.split_off(batch_at + changing);
        head.shrink_to_fit();
        let counts = Counts::batch(shape.records as u64, batch.len());
        Ok(Self { head, tail, counts, id_at, partition_at, batch_at, body })
    }

    /// Fills in a copy of `self.head`.
    pub fn patch(&self, head: &mut [u8], correlation_id: i32, partition: i32, stamp: Stamp) {
        set_correlation_id(head, correlation_id);
        if let Some(at) = self.id_at {
            head[at..][..KEY_LEN].copy_from_slice(&payload::key(stamp.sequence.transactional_id));
        }
        head[self.partition_at..][..4].copy_from_slice(&partition.to_be_bytes());
        let (header, records) = head[self.batch_at..].split_first_chunk_mut().expect("the head holds the header");
        let crc = match &self.body {
            Body::Fixed(crc) => *crc,
            Body::Keyed { keys, places } => {
                for &at in places {
                    records[at..][..KEY_LEN].copy_from_slice(&payload::key(fastrand::u64(..*keys)));
                }
                BodyCrc::of(records)
            }
        };
        stamp.apply(header, crc);
    }
}

pub struct Templates {
    pub version: i16,
    pub acks: Acks,
    variants: Vec<Template>,
}

impl Templates {
    pub fn new(args: &Produce, topic: &Topic, version: i16) -> Result<Self> {
        let timeout_ms = args.common.timeout.as_millis().try_into().unwrap_or(i32::MAX);
        let encode = |partition, batch| {
            let data = PartitionProduceData::default().with_index(partition).with_records(Some(batch));
            let data = TopicProduceData::default().with_partition_data(vec![data]);
            let data = data.with_name(topic.name.clone()).with_topic_id(topic.id.0);
            let request = ProduceRequest::default().with_acks(args.acks as i16).with_timeout_ms(timeout_ms);
            let request = request.with_transactional_id(args.transaction_interval.map(|_| transactional_id(0)));
            let mut frame = Vec::new();
            encode_request(&request.with_topic_data(vec![data]), version, 0, &mut frame)?;
            Ok(frame)
        };
        let shape = Shape::fitting(args.batch_size, args.record_size, args.keys.is_some());
        let template = |variant| {
            let batch = payload::batch(variant, shape, args.compression, args.transaction_interval.is_some());
            Template::new(batch.into(), shape, args.keys, encode)
        };
        Ok(Self { version, acks: args.acks, variants: (0..VARIANTS).map(template).collect::<Result<_>>()? })
    }

    pub fn get(&self, variant: u8) -> &Template {
        &self.variants[usize::from(variant)]
    }

    pub fn records_per_batch(&self) -> u64 {
        self.variants[0].counts.records
    }

    /// Compression makes the variants differ a little.
    pub fn smallest_batch(&self) -> u64 {
        self.variants.iter().map(|template| template.counts.bytes).min().expect("there are variants")
    }
}
