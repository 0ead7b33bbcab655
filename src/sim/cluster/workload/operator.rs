//! Keeps moving things: partitions between brokers, replicas between directories, and votes between controllers.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::add_raft_voter_request::Listener;
use kafka_protocol::messages::alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
use kafka_protocol::messages::alter_replica_log_dirs_request::{AlterReplicaLogDir, AlterReplicaLogDirTopic};
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{
    AddRaftVoterRequest, AlterPartitionReassignmentsRequest, AlterReplicaLogDirsRequest, BrokerId,
    IncrementalAlterConfigsRequest, RemoveRaftVoterRequest,
};

use super::Load;
use crate::sim::cluster::client::{Client, topic_name, verdict};
use crate::sim::cluster::shape::{CONTROLLER_PORT, host_of};
use crate::types::{ErrorCode, NodeId};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
/// Once the faults have ended, no request is on its way for longer.
const LONGEST_DELAY: Duration = Duration::from_secs(5);

impl Client {
    /// `None` cancels.
    pub async fn reassign(&mut self, topic: &str, index: i32, to: Option<&[i32]>) -> Result<(), ErrorCode> {
        let replicas = to.map(|to| to.iter().copied().map(BrokerId).collect());
        let partition = ReassignablePartition::default().with_partition_index(index).with_replicas(replicas);
        let topic = ReassignableTopic::default().with_name(topic_name(topic)).with_partitions(vec![partition]);
        let response = self.call_any(AlterPartitionReassignmentsRequest::default().with_topics(vec![topic])).await?;
        verdict(response.responses[0].partitions[0].error_code)
    }

    pub async fn relocate(&mut self, node: i32, topic: &str, index: i32, dir: &'static str) -> Result<(), ErrorCode> {
        let topic = AlterReplicaLogDirTopic::default().with_name(topic_name(topic)).with_partitions(vec![index]);
        let dir = AlterReplicaLogDir::default().with_path(dir.into()).with_topics(vec![topic]);
        let response = self.call(node, AlterReplicaLogDirsRequest::default().with_dirs(vec![dir])).await?;
        verdict(response.results[0].partitions[0].error_code)
    }

    pub async fn configure_all(&mut self, key: &'static str, value: &'static str) -> Result<(), ErrorCode> {
        self.configure((BROKER, ""), key, value).await
    }

    pub async fn set_durability(&mut self, topic: &'static str, value: &'static str) -> Result<(), ErrorCode> {
        self.configure((TOPIC, topic), "ack.durability", value).await
    }

    async fn configure(
        &mut self,
        (kind, name): (i8, &'static str),
        key: &'static str,
        value: &'static str,
    ) -> Result<(), ErrorCode> {
        let setting = AlterableConfig::default().with_name(key.into()).with_value(Some(value.into()));
        let resource = AlterConfigsResource::default().with_resource_type(kind).with_resource_name(name.into());
        let resource = resource.with_configs(vec![setting]);
        let response = self.call_any(IncrementalAlterConfigsRequest::default().with_resources(vec![resource])).await?;
        verdict(response.responses[0].error_code)
    }

    pub async fn add_voter(&mut self, node: i32) -> Result<(), ErrorCode> {
        let directory = self.cluster.node(node).quorum().map(|quorum| quorum.directory()).unwrap_or_default();
        let listener = Listener::default().with_host(host_of(node).into()).with_port(CONTROLLER_PORT);
        let request = AddRaftVoterRequest::default()
            .with_voter_id(node)
            .with_voter_directory_id(directory.0)
            .with_listeners(vec![listener.with_name("CONTROLLER".into())]);
        verdict(self.call_any(request).await?.error_code)
    }

    pub async fn remove_voter(&mut self, node: i32) -> Result<(), ErrorCode> {
        verdict(self.call_any(RemoveRaftVoterRequest::default().with_voter_id(node)).await?.error_code)
    }
}

pub async fn operate(load: Rc<Load>, mut client: Client) {
    let (cluster, shape) = (&load.cluster, &load.cluster.shape);
    let mut in_doubt = BTreeSet::new();
    while load.goes_on().await {
        // A removal that got no answer may take effect after the addition that followed it.
        for &node in &in_doubt {
            _ = client.add_voter(node).await;
        }
        let image = cluster.audit.image();
        let topic = cluster.pick(&Vec::from_iter(image.topics()));
        let index = cluster.below(topic.partitions.len()) as i32;
        let (what, outcome) = match cluster.below(8) {
            0..=3 => {
                let (mut rest, most) = (shape.brokers.clone(), shape.replication_factor());
                let factor = shape.min_isr + cluster.below(most - shape.min_isr + 1);
                let to = Vec::from_iter((0..factor).map(|_| rest.swap_remove(cluster.below(rest.len()))));
                match client.reassign(&topic.name, index, Some(&to)).await {
                    Ok(()) if cluster.one_in(3) => {
                        ("reassignment cancelled", client.reassign(&topic.name, index, None).await)
                    }
                    outcome => ("partition reassigned", outcome),
                }
            }
            4 | 5 => {
                let (NodeId(node), dir) =
                    (cluster.pick(&topic.partitions[index as usize].replicas), cluster.pick(shape.log_dirs));
                ("replica relocated", client.relocate(node, &topic.name, index, dir).await)
            }
            6 => {
                let rates = ["leader.replication.throttled.rate", "follower.replication.throttled.rate"];
                (
                    "throttle changed",
                    client.configure_all(cluster.pick(&rates), cluster.pick(&["20000", "300000"])).await,
                )
            }
            // With five, one may be out while another is wiped.
            _ if shape.voters.len() == 5 => {
                let node = cluster.pick(&shape.voters);
                let removed = client.remove_voter(node).await.inspect_err(|_| _ = in_doubt.insert(node));
                client.back_off().await;
                give_vote(&mut client, node).await;
                ("voter removed and added", removed)
            }
            _ => continue,
        };
        match outcome {
            Ok(()) => cluster.count(what),
            Err(_) => client.back_off().await,
        }
    }
    for node in in_doubt {
        cluster.world.sleep(LONGEST_DELAY).await;
        give_vote(&mut client, node).await;
    }
}

async fn give_vote(client: &mut Client, node: i32) {
    while !matches!(client.add_voter(node).await, Ok(()) | Err(ErrorCode::DuplicateVoter)) {
        client.back_off().await;
    }
}
