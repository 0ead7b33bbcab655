//! DescribeLogDirs and AlterReplicaLogDirs. Each concerns only the broker that is asked.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{
    AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse, DescribeLogDirsRequest, DescribeLogDirsResponse,
};
use kafka_protocol::protocol::buf::ByteBufMut;
use kafka_protocol::protocol::{Encodable, HeaderVersion};

use super::answer::Answer;
use super::convert::{text, topic_name};
use super::prelude::*;
use crate::env::{Capacity, timeout};
use crate::metadata::Image;
use crate::protocol::varint;
use crate::shard::{ListLogDirs, LogDir, LogInDir, MoveReplicas};
use crate::types::PartitionId;

const CORDON_FROM: i16 = 5;
/// Then a disk is described without its size, since one that hangs would hold up other requests.
const SPACE_TIME: Duration = Duration::from_secs(2);

impl Handler for DescribeLogDirsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=5;
    const SHAPE: Shape = shape! { topics: [{ name: string, partitions: [i32] }] };
    const RULE: Rule = Rule::Cluster(Operation::Describe);
    const COLLECTS: bool = true;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, _: &Access) -> Result<Output, Fatal> {
        let (request, mut dirs): (Self, _) = (call.decode()?, BTreeMap::<PathBuf, LogDir>::new());
        for LogDir { path, has_failed, logs } in api.shard.ask_all(|| ListLogDirs).await.into_iter().flatten() {
            let dir = dirs.entry(path.clone()).or_insert(LogDir { path, has_failed, logs: Vec::new() });
            dir.has_failed |= has_failed;
            dir.logs.extend(logs);
        }
        let mut measured = Vec::new();
        for dir in dirs.into_values() {
            let env = &api.shard.env;
            let space = if dir.has_failed { None } else { timeout(env, SPACE_TIME, env.space(&dir.path)).await };
            measured.push((dir, space.and_then(Result::ok)));
        }
        let (image, entries) = (api.shard.view().image.clone(), measured.iter().map(|(dir, _)| dir.logs.len()).sum());
        let is_cordoned = |(dir, _): &(LogDir, _)| api.shard.live().is_cordoned(&dir.path);
        let cordoned = (call.version >= CORDON_FROM).then(|| measured.iter().map(is_cordoned).collect());
        api.respond_sized(call, entries, move || {
            let asked: Option<BTreeSet<_>> = request.topics.map(|topics| {
                let known = topics.into_iter().filter_map(|it| Some((image.topic_named(&it.topic)?.id, it.partitions)));
                known.flat_map(|(topic, all)| all.into_iter().map(move |index| PartitionId { topic, index })).collect()
            });
            let results = measured.into_iter().map(|(dir, space)| describe(dir, space, asked.as_ref(), &image));
            Described { response: DescribeLogDirsResponse::default().with_results(results.collect()), cordoned }
        })
        .await
    }

    fn refusal(_: &Call, code: i16, _: Option<StrBytes>) -> Result<Self::Response, Fatal> {
        Ok(DescribeLogDirsResponse::default().with_error_code(code))
    }
}

impl_answer! { DescribeLogDirsResponse, errors: error_code, results.error_code }

impl Handler for AlterReplicaLogDirsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=2;
    const SHAPE: Shape = shape! { dirs: [{ path: string, topics: [{ name: string, partitions: [i32] }] }] };
    const RULE: Rule = Rule::Cluster(Operation::Alter);

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, _: &Access) -> Result<Output, Fatal> {
        let request: Self = call.decode()?;
        let (view, mut moves) = (api.shard.view(), Vec::new());
        for dir in &request.dirs {
            let path = Arc::<Path>::from(Path::new(dir.path.as_str()));
            for topic in &dir.topics {
                moves.extend(topic.partitions.iter().map(|&index| match view.by_name(&topic.name)?.route(index) {
                    Ok(route) => Ok((route.shard, (route.id, path.clone()))),
                    // Kafka's tool asks again after this one, until a reassignment has brought the replica here.
                    Err(ErrorCode::NotLeaderOrFollower) => Err(ErrorCode::ReplicaNotAvailable),
                    Err(code) => Err(code),
                }));
            }
        }
        let results = api.ask_owners(moves, MoveReplicas).await;
        call.answer(moved(request, results.map(|result| result.err().map_or(0, |code| code.code()))))
    }

    fn refusal(call: &Call, code: i16, _: Option<StrBytes>) -> Result<Self::Response, Fatal> {
        Ok(moved(call.decode()?, std::iter::repeat(code)))
    }
}

impl_answer! { AlterReplicaLogDirsResponse, errors: results.partitions.error_code }

/// `codes` has one for each partition of the request, in its order.
fn moved(request: AlterReplicaLogDirsRequest, mut codes: impl Iterator<Item = i16>) -> AlterReplicaLogDirsResponse {
    let topics = request.dirs.into_iter().flat_map(|dir| dir.topics).map(|topic| {
        let partitions = topic.partitions.into_iter().zip(&mut codes).map(|(index, code)| {
            AlterReplicaLogDirPartitionResult::default().with_partition_index(index).with_error_code(code)
        });
        AlterReplicaLogDirTopicResult::default().with_partitions(partitions.collect()).with_topic_name(topic.name)
    });
    AlterReplicaLogDirsResponse::default().with_results(topics.collect())
}

/// kafka-protocol lacks version 5, in which each directory ends with a flag.
struct Described {
    response: DescribeLogDirsResponse,
    cordoned: Option<Vec<bool>>,
}

impl Encodable for Described {
    fn encode<B: ByteBufMut>(&self, out: &mut B, version: i16) -> anyhow::Result<()> {
        const NO_TAGS: u8 = 0;
        let Self { response, cordoned: Some(cordoned) } = self else { return self.response.encode(out, version) };
        let mut bytes = [&response.throttle_time_ms.to_be_bytes()[..], &response.error_code.to_be_bytes()].concat();
        varint::put_unsigned(&mut bytes, cordoned.len() as u64 + 1);
        for (result, &is_cordoned) in response.results.iter().zip(cordoned) {
            result.encode(&mut bytes, version)?;
            // It goes before the count of tagged fields.
            bytes.insert(bytes.len() - 1, is_cordoned.into());
        }
        out.put_slice(&bytes);
        out.put_u8(NO_TAGS);
        Ok(())
    }

    fn compute_size(&self, version: i16) -> anyhow::Result<usize> {
        Ok(self.response.compute_size(version)? + self.cordoned.as_ref().map_or(0, Vec::len))
    }
}

impl HeaderVersion for Described {
    fn header_version(version: i16) -> i16 {
        DescribeLogDirsResponse::header_version(version)
    }
}

impl Answer for Described {
    fn set_throttle(&mut self, ms: i32) {
        self.response.set_throttle(ms);
    }

    fn first_error(&self) -> i16 {
        self.response.first_error()
    }
}

fn describe(
    mut dir: LogDir,
    space: Option<Capacity>,
    asked: Option<&BTreeSet<PartitionId>>,
    image: &Image,
) -> DescribeLogDirsResult {
    let (total, usable) = space.map_or((-1, -1), |disk| (disk.bytes as i64, disk.free_bytes as i64));
    let result = DescribeLogDirsResult::default().with_log_dir(text(&dir.path.to_string_lossy()));
    if dir.has_failed {
        return result.with_error_code(ErrorCode::KafkaStorageError.code());
    }
    dir.logs.retain(|log| asked.is_none_or(|asked| asked.contains(&log.id)));
    dir.logs.sort_unstable_by_key(|log| log.id);
    let partition = |&LogInDir { id, bytes, lag }| {
        let described =
            DescribeLogDirsPartition::default().with_partition_index(id.index).with_partition_size(bytes as i64);
        described.with_offset_lag(lag.unwrap_or(0)).with_is_future_key(lag.is_some())
    };
    let topics = dir.logs.chunk_by(|a, b| a.id.topic == b.id.topic).filter_map(|logs| {
        let name = topic_name(&image.topic(logs[0].id.topic)?.name);
        Some(DescribeLogDirsTopic::default().with_name(name).with_partitions(logs.iter().map(partition).collect()))
    });
    result.with_topics(topics.collect()).with_total_bytes(total).with_usable_bytes(usable)
}
