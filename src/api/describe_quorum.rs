//! DescribeQuorum. Any broker answers, by asking the active controller. Offsets are indexes in the Raft log, whose
//! entries hold many records each.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::messages::describe_quorum_response::{Listener, Node, PartitionData, ReplicaState, TopicData};
use kafka_protocol::messages::{BrokerId, DescribeQuorumRequest, DescribeQuorumResponse};

use super::convert::{broker_id, text, topic_name};
use super::prelude::*;
use crate::config::{Address, ClusterConfig};
use crate::controller::quorum::{Member, Status};
use crate::controller::service::Service;
use crate::controller::{Command, Outcome, Rejection};
use crate::env::timeout;
use crate::metadata::{Image, QuorumRole};
use crate::types::NodeId;

const TOPIC: &str = "__cluster_metadata";
const DIRECTORIES_FROM: i16 = 2;
/// Whoever asks wants to know if there is no controller, and the requests behind this one do not need any.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

impl Handler for DescribeQuorumRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;
    const SHAPE: Shape = shape! { topics: [{ topic_name: string, partitions: [{ partition_index: i32 }] }] };
    const RULE: Rule = Rule::Cluster(Operation::Describe);
    const CONTROLLER_RULE: Option<Rule> = Some(Self::RULE);

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, _: &Access) -> Result<Output, Fatal> {
        let (request, asked) = (call.decode()?, api.shard.command(Command::DescribeQuorum));
        let Some(Ok(Outcome::Quorum(status))) = timeout(&api.shard.env, LONGEST_WAIT, asked).await else {
            return call.refuse::<Self>(Rejection::new(ErrorCode::RequestTimedOut, "No controller is active."));
        };
        let nodes = (&api.shard.config.cluster, &api.shard.view().image);
        call.answer(describe(&request, call.version, nodes, Ok(&status), api.shard.env.wall_ms()))
    }

    async fn serve_as_controller<E: Env>(controller: &Service<E>, call: Call, _: &Access) -> Result<Output, Fatal> {
        let (status, now_ms) =
            (controller.status().ok_or_else(|| controller.quorum.status()), controller.env.wall_ms());
        let nodes = (&controller.config.cluster, &controller.quorum.image());
        call.answer(describe(&call.decode()?, call.version, nodes, status.as_ref(), now_ms))
    }
}

impl_answer! {
    unthrottled DescribeQuorumResponse, message: error_message,
    errors: error_code, topics.partitions.error_code
}

/// `status` is an error if it is that of a voter that does not lead.
fn describe(
    request: &DescribeQuorumRequest,
    version: i16,
    (cluster, image): (&ClusterConfig, &Image),
    status: Result<&Status, &Status>,
    now_ms: i64,
) -> DescribeQuorumResponse {
    let response = DescribeQuorumResponse::default();
    let is_the_log = matches!(&request.topics[..], [topic] if topic.topic_name.as_str() == TOPIC
        && matches!(&topic.partitions[..], [partition] if partition.partition_index == 0));
    if !is_the_log {
        let unknown = PartitionData::default().with_error_code(ErrorCode::UnknownTopicOrPartition.code());
        let topics = request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|p| unknown.clone().with_partition_index(p.partition_index));
            TopicData::default().with_topic_name(topic.topic_name.clone()).with_partitions(partitions.collect())
        });
        return response.with_topics(topics.collect());
    }

    let (Ok(known) | Err(known)) = status;
    let partition = PartitionData::default()
        .with_leader_id(broker_id(known.leader))
        .with_leader_epoch(known.term.try_into().unwrap_or(i32::MAX));
    let states = |members: &[Member]| members.iter().map(|member| state(member, known, version, now_ms)).collect();
    let partition = match status {
        Ok(status) => partition
            .with_high_watermark(status.committed as i64)
            .with_current_voters(states(&status.voters))
            .with_observers(states(&status.learners)),
        Err(_) => partition.with_error_code(ErrorCode::NotLeaderOrFollower.code()),
    };
    let topic = TopicData::default().with_topic_name(topic_name(TOPIC)).with_partitions(vec![partition]);
    let nodes = if version >= DIRECTORIES_FROM { nodes(cluster, image) } else { Vec::new() };
    response.with_topics(vec![topic]).with_nodes(nodes)
}

fn state(member: &Member, status: &Status, version: i16, now_ms: i64) -> ReplicaState {
    let heard_ago = if status.leader == Some(member.node) { Some(Default::default()) } else { member.heard_ago };
    let heard_at = heard_ago.map_or(-1, |ago| now_ms.saturating_sub(ago.as_millis() as i64));
    ReplicaState::default()
        .with_replica_id(BrokerId(member.node.0))
        .with_replica_directory_id(if version >= DIRECTORIES_FROM { member.directory.0 } else { Default::default() })
        .with_log_end_offset(member.matched as i64)
        .with_last_fetch_timestamp(heard_at)
        .with_last_caught_up_timestamp(if member.matched >= status.committed { heard_at } else { -1 })
}

/// Of the voters, and of the observers that have never been voters.
pub(super) fn addresses(cluster: &ClusterConfig, image: &Image) -> BTreeMap<NodeId, Address> {
    let listed = cluster.voters.iter().filter(|voter| voter.address.can_be_dialled());
    let listed = listed.filter(|voter| !image.controllers.contains_key(&voter.node));
    let known = image.controllers.iter().filter(|(_, controller)| controller.role != QuorumRole::Dismissed);
    let known = known.map(|(&node, controller)| (node, controller.address.clone()));
    listed.map(|voter| (voter.node, voter.address.clone())).chain(known).collect()
}

fn nodes(cluster: &ClusterConfig, image: &Image) -> Vec<Node> {
    let name = cluster.controller_listeners.first().map_or("CONTROLLER", |listener| &listener.name);
    let reachable = addresses(cluster, image).into_iter().map(|(node, Address { host, port })| {
        let listener = Listener::default().with_name(text(name)).with_host(host.into()).with_port(port);
        Node::default().with_node_id(BrokerId(node.0)).with_listeners(vec![listener])
    });
    reachable.collect()
}
