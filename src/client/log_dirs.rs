//! A broker's log directories, and moving replicas between them.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use kafka_protocol::messages::alter_replica_log_dirs_request::{AlterReplicaLogDir, AlterReplicaLogDirTopic};
use kafka_protocol::messages::{AlterReplicaLogDirsRequest, DescribeLogDirsRequest};

use super::Cluster;
use super::failure::accepted;
use super::layout::{Node, TopicPartition, text, topic_name};
use super::settings::{self, Resource};
use crate::config::{CORDONED, cordons_all};
use crate::types::ErrorCode;

pub struct LogDir {
    pub path: String,
    pub failure: Option<ErrorCode>,
    pub total_bytes: Option<i64>,
    pub usable_bytes: Option<i64>,
    pub replicas: Vec<Replica>,
}

pub struct Replica {
    pub name: TopicPartition,
    pub bytes: i64,
    pub offset_lag: i64,
    /// A copy that is still being filled from another directory.
    pub is_future: bool,
}

/// Where a broker has one replica.
#[derive(Default)]
pub struct Placement {
    pub path: Option<String>,
    pub bytes: i64,
    pub is_moving: bool,
}

pub fn describe(cluster: &mut Cluster, node: Node) -> Result<Vec<LogDir>> {
    let response = cluster.call(node, &DescribeLogDirsRequest::default().with_topics(None))?;
    accepted(response.error_code, None).with_context(|| format!("broker {node} cannot describe its directories"))?;
    let directories = response.results.iter().map(|result| {
        let replicas = result.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|p| Replica {
                name: TopicPartition::new(&topic.name, p.partition_index),
                bytes: p.partition_size,
                offset_lag: p.offset_lag,
                is_future: p.is_future_key,
            })
        });
        let mut replicas: Vec<_> = replicas.collect();
        replicas.sort_by(|a, b| a.name.cmp(&b.name));
        let [total_bytes, usable_bytes] = [result.total_bytes, result.usable_bytes].map(|n| (n >= 0).then_some(n));
        let (path, failure) = (result.log_dir.to_string(), ErrorCode::try_from_code(result.error_code));
        LogDir { path, failure, total_bytes, usable_bytes, replicas }
    });
    Ok(directories.collect())
}

pub fn are_all_cordoned(cluster: &mut Cluster, node: Node) -> Result<bool> {
    let settings = settings::describe(cluster, &Resource::Broker(node))?;
    let value = |key| settings.iter().find(|it| it.key == key)?.value.as_deref().filter(|value| !value.is_empty());
    Ok(cordons_all(value(CORDONED).unwrap_or_default(), value("log.dirs").or(value("log.dir")).unwrap_or_default()))
}

pub fn placements(cluster: &mut Cluster, node: Node) -> Result<BTreeMap<TopicPartition, Placement>> {
    let mut placements = BTreeMap::<_, Placement>::new();
    for directory in describe(cluster, node)? {
        for replica in directory.replicas {
            let placement = placements.entry(replica.name).or_default();
            if replica.is_future {
                placement.is_moving = true;
            } else {
                (placement.path, placement.bytes) = (Some(directory.path.clone()), replica.bytes);
            }
        }
    }
    Ok(placements)
}

/// A broker that has no such replica yet answers REPLICA_NOT_AVAILABLE.
pub fn relocate(cluster: &mut Cluster, node: Node, name: &TopicPartition, path: &str) -> Result<()> {
    let topic = AlterReplicaLogDirTopic::default().with_name(topic_name(&name.topic)).with_partitions(vec![name.index]);
    let directory = AlterReplicaLogDir::default().with_path(text(path)).with_topics(vec![topic]);
    let results = cluster.call(node, &AlterReplicaLogDirsRequest::default().with_dirs(vec![directory]))?.results;
    let verdict = results.iter().flat_map(|topic| &topic.partitions).try_for_each(|p| accepted(p.error_code, None));
    verdict.with_context(|| format!("cannot move {name} to {path} on broker {node}"))
}
