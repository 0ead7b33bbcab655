//! A request as `Reader` and as kafka-protocol see it, for tests and fuzzing to compare.

use anyhow::Result;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::protocol::Decodable;
use uuid::Uuid;

use super::{Reader, TOPIC_IDS_FROM, TopicKey};
use crate::types::Id;

/// All that the broker uses of a request.
type Used = (Option<String>, i16, i32, Vec<(String, Vec<(i32, Vec<u8>)>)>);

pub fn key_of(version: i16, name: &str, id: Uuid) -> TopicKey<'_> {
    if version >= TOPIC_IDS_FROM { TopicKey::Id(Id(id)) } else { TopicKey::Name(name) }
}

pub fn read(body: &[u8], version: i16) -> Result<Used> {
    let mut reader = Reader::new(body, version);
    let (head, mut topics) = (reader.head()?, Vec::new());
    for _ in 0..head.topics {
        let (key, count) = reader.topic()?;
        let partitions = (0..count).map(|_| reader.partition().map(|(index, records)| (index, records.to_vec())));
        topics.push((format!("{key:?}"), partitions.collect::<Result<_>>()?));
        reader.end_topic()?;
    }
    Ok((head.transactional_id.map(String::from), head.acks, head.timeout_ms, topics))
}

pub fn decode(mut body: &[u8], version: i16) -> Result<Used> {
    let request = ProduceRequest::decode(&mut body, version)?;
    let partition = |data: &PartitionProduceData| (data.index, data.records.clone().unwrap_or_default().to_vec());
    let topic = |data: &TopicProduceData| {
        (
            format!("{:?}", key_of(version, &data.name, data.topic_id)),
            data.partition_data.iter().map(partition).collect(),
        )
    };
    let topics = request.topic_data.iter().map(topic).collect();
    Ok((request.transactional_id.map(|id| id.0.to_string()), request.acks, request.timeout_ms, topics))
}
