//! A request as `Reader` and as kafka-protocol see it, for tests and fuzzing to compare.

use anyhow::Result;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::protocol::Decodable;

use super::{Head, Partition, Reader};
use crate::protocol::produce::comparison::key_of;

/// All that the broker uses of a request.
#[derive(Debug, PartialEq)]
pub struct Used {
    head: Head,
    partitions: Vec<(String, Partition)>,
    forgotten: Vec<(String, i32)>,
    replica_id: i32,
    rack: String,
}

pub fn read(body: &[u8], version: i16) -> Result<Used> {
    let mut reader = Reader::new(body, version);
    let (head, mut partitions, mut forgotten) = (reader.head()?, Vec::new(), Vec::new());
    reader.partitions(|topic, partition| {
        partitions.push((format!("{topic:?}"), partition));
        Ok(())
    })?;
    reader.forgotten(|topic, index| {
        forgotten.push((format!("{topic:?}"), index));
        Ok(())
    })?;
    let sender = reader.sender()?;
    Ok(Used { head, partitions, forgotten, replica_id: sender.replica_id, rack: sender.rack.into() })
}

pub fn decode(mut body: &[u8], version: i16) -> Result<Used> {
    let request = FetchRequest::decode(&mut body, version)?;
    let FetchRequest { max_wait_ms, min_bytes, max_bytes, isolation_level, session_id, session_epoch, .. } = request;
    let (mut partitions, mut forgotten) = (Vec::new(), Vec::new());
    for topic in &request.topics {
        let key = format!("{:?}", key_of(version, &topic.topic, topic.topic_id));
        partitions.extend(topic.partitions.iter().map(|it| {
            let (leader_epoch, last_epoch) = (it.current_leader_epoch, it.last_fetched_epoch);
            let (index, offset, max_bytes) = (it.partition, it.fetch_offset, it.partition_max_bytes);
            (key.clone(), Partition { index, leader_epoch, offset, last_epoch, max_bytes })
        }));
    }
    for topic in &request.forgotten_topics_data {
        let key = format!("{:?}", key_of(version, &topic.topic, topic.topic_id));
        forgotten.extend(topic.partitions.iter().map(|&index| (key.clone(), index)));
    }
    Ok(Used {
        head: Head { max_wait_ms, min_bytes, max_bytes, isolation_level, session_id, session_epoch },
        partitions,
        forgotten,
        replica_id: if request.replica_id.0 == -1 { request.replica_state.replica_id.0 } else { request.replica_id.0 },
        rack: request.rack_id.to_string(),
    })
}
