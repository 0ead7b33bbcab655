//! The nodes of a cluster: registered brokers, and the controllers' quorum.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::describe_quorum_response::{Listener, ReplicaState};
use kafka_protocol::messages::{DescribeClusterRequest, DescribeQuorumRequest};

use super::failure::accepted;
use super::layout::{Broker, Node, address, topic_name};
use super::{Cluster, Target};
use crate::types::Id;

const FENCED_BROKERS_FROM: i16 = 2;
/// Above the default `controller.quorum.fetch.timeout.ms`, and several heartbeats.
const SILENT_AFTER_MS: i64 = 2_500;

pub struct Registry {
    pub cluster_id: String,
    /// With those that are down.
    pub brokers: BTreeMap<Node, Broker>,
}

pub struct Quorum {
    pub leader: Node,
    pub epoch: i32,
    pub voters: Vec<Controller>,
    pub observers: Vec<Controller>,
}

pub struct Controller {
    pub node: Node,
    pub directory: Id,
    pub listeners: Vec<Listener>,
    /// Entries of the metadata log.
    pub lag: i64,
    /// Since the leader last heard from it. `None` if it never has.
    pub silent_ms: Option<i64>,
}

impl Controller {
    pub fn is_responsive(&self) -> bool {
        self.silent_ms.is_some_and(|ms| ms < SILENT_AFTER_MS)
    }

    pub fn address(&self) -> Option<String> {
        self.listeners.first().map(|listener| address(&listener.host, listener.port.into()))
    }
}

pub fn registry(cluster: &mut Cluster) -> Result<Registry> {
    let with_fenced = cluster.version::<DescribeClusterRequest>(Target::Any)? >= Some(FENCED_BROKERS_FROM);
    let response = cluster.call_any(&DescribeClusterRequest::default().with_include_fenced_brokers(with_fenced))?;
    accepted(response.error_code, response.error_message.as_deref()).context("cannot describe the cluster")?;
    let brokers = response.brokers.iter().map(|broker| {
        let rack = broker.rack.as_deref().map(str::to_owned);
        (broker.broker_id.0, Broker { address: address(&broker.host, broker.port), rack })
    });
    Ok(Registry { cluster_id: response.cluster_id.to_string(), brokers: brokers.collect() })
}

pub fn quorum(cluster: &mut Cluster) -> Result<Quorum> {
    let log = TopicData::default().with_topic_name(topic_name("__cluster_metadata"));
    let request =
        DescribeQuorumRequest::default().with_topics(vec![log.with_partitions(vec![PartitionData::default()])]);
    let response = cluster.call_any(&request).context("cannot describe the quorum")?;
    accepted(response.error_code, response.error_message.as_deref()).context("cannot describe the quorum")?;
    let log = response.topics.iter().flat_map(|topic| &topic.partitions).next().context("there is no quorum")?;
    accepted(log.error_code, log.error_message.as_deref()).context("cannot describe the quorum")?;
    // The leader's own time, since this machine's clock may differ.
    let now_ms = log.current_voters.iter().map(|voter| voter.last_fetch_timestamp).max().unwrap_or_default();
    let controller = |state: &ReplicaState| {
        let node = response.nodes.iter().find(|node| node.node_id == state.replica_id);
        Controller {
            node: state.replica_id.0,
            directory: Id(state.replica_directory_id),
            listeners: node.map(|node| node.listeners.clone()).unwrap_or_default(),
            lag: (log.high_watermark - state.log_end_offset).max(0),
            silent_ms: (state.last_fetch_timestamp >= 0).then(|| (now_ms - state.last_fetch_timestamp).max(0)),
        }
    };
    let [voters, observers] = [&log.current_voters, &log.observers].map(|all| all.iter().map(controller).collect());
    Ok(Quorum { leader: log.leader_id.0, epoch: log.leader_epoch, voters, observers })
}
