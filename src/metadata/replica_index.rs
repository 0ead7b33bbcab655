//! Partitions by broker and by health, kept up as records replay so that no decision scans the cluster.

use imbl::{OrdMap, OrdSet};

use super::Partition;
use crate::types::{NodeId, PartitionId};

/// What is assigned to one broker.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BrokerReplicas {
    pub replicas: OrdSet<PartitionId>,
    /// How many partitions have it first among their replicas.
    pub preferred: usize,
    /// Of those, how many have each other broker second, to take over when this one dies.
    pub successors: OrdMap<NodeId, usize>,
    /// Of those, the ones that it does not lead.
    pub displaced: OrdSet<PartitionId>,
}

/// Holds no empty entries, so it is the same whichever records led to the same partitions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Index {
    pub by_broker: OrdMap<NodeId, BrokerReplicas>,
    pub leaderless: OrdSet<PartitionId>,
    pub moving: OrdSet<PartitionId>,
}

impl Index {
    pub fn add(&mut self, id: PartitionId, partition: &Partition) {
        for (rank, &node) in partition.replicas.iter().enumerate() {
            let held = self.by_broker.entry(node).or_default();
            held.replicas.insert(id);
            if rank == 0 {
                held.preferred += 1;
                if let Some(&second) = partition.replicas.get(1) {
                    *held.successors.entry(second).or_default() += 1;
                }
            }
        }
        self.note_leader(id, partition);
        self.moving.extend(partition.moving.is_some().then_some(id));
    }

    pub fn remove(&mut self, id: PartitionId, partition: &Partition) {
        self.leaderless.remove(&id);
        self.moving.remove(&id);
        for (rank, node) in partition.replicas.iter().enumerate() {
            let held = &mut self.by_broker[node];
            held.replicas.remove(&id);
            if rank == 0 {
                held.preferred -= 1;
                held.displaced.remove(&id);
                if let Some(second) = partition.replicas.get(1) {
                    held.successors[second] -= 1;
                    if held.successors[second] == 0 {
                        held.successors.remove(second);
                    }
                }
            }
            if held.replicas.is_empty() {
                self.by_broker.remove(node);
            }
        }
    }

    pub fn change(&mut self, id: PartitionId, before: &Partition, after: &Partition) {
        if (&before.replicas, &before.moving) != (&after.replicas, &after.moving) {
            self.remove(id, before);
            self.add(id, after);
        } else if before.leader != after.leader {
            self.note_leader(id, after);
        }
    }

    fn note_leader(&mut self, id: PartitionId, partition: &Partition) {
        let keep_if = |is_member, set: &mut OrdSet<_>| if is_member { set.insert(id) } else { set.remove(&id) };
        keep_if(partition.leader.is_none(), &mut self.leaderless);
        if let Some(preferred) = partition.replicas.first() {
            keep_if(partition.leader != Some(*preferred), &mut self.by_broker[preferred].displaced);
        }
    }
}
