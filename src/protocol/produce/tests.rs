use std::collections::BTreeMap;

use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse, TopicName};
use kafka_protocol::protocol::{Encodable, Message, StrBytes};
use uuid::Uuid;

use super::comparison::{decode, key_of, read};
use super::*;
use crate::protocol::testing::some;

fn cases() -> impl Iterator<Item = (i16, Rng)> {
    let versions = ProduceRequest::VERSIONS.min..=ProduceRequest::VERSIONS.max;
    versions.flat_map(|version| (0..40).map(move |seed| (version, Rng::with_seed(seed))))
}

fn text(rng: &mut Rng) -> StrBytes {
    "é".repeat(rng.usize(..100)).into()
}

fn request(rng: &mut Rng, version: i16) -> ProduceRequest {
    let tags = |rng: &mut Rng| match version {
        FLEXIBLE_FROM.. => some(rng, |rng| (rng.i32(0..300), Bytes::from_static(b"tag"))).into_iter().collect(),
        _ => BTreeMap::new(),
    };
    let partition = |rng: &mut Rng| {
        let records = rng.bool().then(|| vec![rng.u8(..); rng.usize(..200)].into());
        let data = PartitionProduceData::default().with_index(rng.i32(..)).with_records(records);
        data.with_unknown_tagged_fields(tags(rng))
    };
    let topic = |rng: &mut Rng| {
        let data =
            TopicProduceData::default().with_name(TopicName(text(rng))).with_topic_id(Uuid::from_u128(rng.u128(..)));
        data.with_partition_data(some(rng, partition)).with_unknown_tagged_fields(tags(rng))
    };
    let request = ProduceRequest::default().with_acks(rng.i16(..)).with_timeout_ms(rng.i32(..));
    request.with_transactional_id(rng.bool().then(|| text(rng).into())).with_topic_data(some(rng, topic))
}

#[test]
fn requests_read_as_kafka_protocol_decodes_them_and_none_that_is_cut_short_does() {
    for (version, mut rng) in cases() {
        let mut body = Vec::new();
        request(&mut rng, version).encode(&mut body, version).unwrap();
        assert_eq!(read(&body, version).unwrap(), decode(&body, version).unwrap(), "version {version}");
        // The request's own tags come last, and are not read.
        let needed = body.len() - usize::from(version >= FLEXIBLE_FROM);
        assert!((0..needed).all(|len| read(&body[..len], version).is_err()), "version {version}");
    }
}

#[test]
fn nulls_where_none_may_be_and_names_that_are_not_text_are_refused() {
    let head = [0, 0, 1, 0, 0, 0, 0];
    for (topics, why) in [
        (&[0, 0][..], "the topics are null"),
        (&[2, 0, 1, 0, 0], "a topic's name is null"),
        (&[2, 2, b't', 0, 0, 0], "a topic's partitions are null"),
        (&[2, 2, 0xff, 1, 0, 0], "a string is not UTF-8"),
    ] {
        let body = [&head, topics].concat();
        assert_eq!(read(&body, 9).unwrap_err().to_string(), why);
        assert!(decode(&body, 9).is_err(), "{why}");
    }
}

#[test]
fn successes_are_written_as_kafka_protocol_encodes_them() {
    for (version, mut rng) in cases() {
        let stored = |rng: &mut Rng| Stored {
            index: rng.i32(..),
            base_offset: Offset(rng.i64(..)),
            log_append_time: rng.bool().then(|| rng.i64(..)),
            log_start: Offset(rng.i64(..)),
        };
        let topics = some(&mut rng, |rng| (text(rng), Uuid::from_u128(rng.u128(..)), some(rng, stored)));
        let keys = topics.iter().map(|(name, id, partitions)| (key_of(version, name, *id), partitions.len()));
        let (throttle_ms, mut written, mut encoded) = (rng.i32(..), Vec::new(), Vec::new());
        put_successes(&mut written, version, throttle_ms, keys, topics.iter().flat_map(|topic| topic.2.clone()));

        let partition = |stored: &Stored| {
            let answer =
                PartitionProduceResponse::default().with_index(stored.index).with_base_offset(stored.base_offset.0);
            answer
                .with_log_append_time_ms(stored.log_append_time.unwrap_or(-1))
                .with_log_start_offset(stored.log_start.0)
        };
        let topic = |(name, id, partitions): &(StrBytes, Uuid, Vec<Stored>)| {
            let answer = TopicProduceResponse::default().with_name(TopicName(name.clone())).with_topic_id(*id);
            answer.with_partition_responses(partitions.iter().map(partition).collect())
        };
        let response = ProduceResponse::default().with_responses(topics.iter().map(topic).collect());
        response.with_throttle_time_ms(throttle_ms).encode(&mut encoded, version).unwrap();
        assert_eq!(written, encoded, "version {version}");
    }
}
