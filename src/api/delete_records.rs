//! DeleteRecords. Offset -1 stands for the high watermark. Each partition succeeds or fails alone, and
//! only its last mention counts.

use kafka_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};

use super::convert::{millis, once_each};
use super::prelude::*;
use crate::metadata::Topic;
use crate::shard::{Trim, TrimPoint};
use crate::types::Offset;

impl Handler for DeleteRecordsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;
    const SHAPE: Shape = shape! {
        topics: [{ name: string, partitions: [{ partition_index: i32, offset: i64 }] }],
        timeout_ms: i32,
    };
    const RULE: Rule = Rule::EachResource;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let mut request: Self = call.decode()?;
        let (view, mut is_last) = (api.shard.view(), once_each());
        for topic in request.topics.iter_mut().rev() {
            topic.partitions.reverse();
            topic.partitions.retain(|partition| is_last(&topic.name, partition.partition_index));
            topic.partitions.reverse();
        }
        let trims = request.topics.iter().flat_map(|asked| {
            let topic = access.topic_named(Operation::Delete, &view, &asked.name);
            asked.partitions.iter().map(move |partition| {
                let route = topic?.route(partition.partition_index)?;
                let point = match partition.offset {
                    _ if Topic::is_internal(&asked.name) => return Err(ErrorCode::InvalidTopicException),
                    _ if !topic?.config.deletes => return Err(ErrorCode::PolicyViolation),
                    -1 => TrimPoint::HighWatermark,
                    offset => TrimPoint::Before(Offset(offset)),
                };
                Ok((route.shard, (route.id, point)))
            })
        });
        let mut starts = api.ask_owners(trims, |trims| Trim(trims, millis(request.timeout_ms))).await;
        let topics = request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut starts).map(|(partition, start)| {
                DeleteRecordsPartitionResult::default()
                    .with_partition_index(partition.partition_index)
                    .with_low_watermark(start.map_or(-1, |start| start.0))
                    .with_error_code(start.err().map_or(0, |code| code.code()))
            });
            DeleteRecordsTopicResult::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
        });
        call.answer(DeleteRecordsResponse::default().with_topics(topics.collect()))
    }
}

impl_answer! { DeleteRecordsResponse, errors: topics.partitions.error_code }
