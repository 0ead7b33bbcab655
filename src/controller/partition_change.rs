//! Who leads one partition, who is in sync, and who else may lead: the steps that every rule is made of.

use crate::metadata::{Image, Partition};
use crate::types::NodeId;

/// A partition while it is being changed.
pub struct PartitionChangeBuilder<'a> {
    pub partition: Partition,
    pub image: &'a Image,
    pub min_insync_replicas: usize,
    /// Whether the partition epoch rises even if nothing else changes.
    pub renews_epoch: bool,
    /// The same for the leader epoch.
    pub renews_leader_epoch: bool,
}

impl<'a> PartitionChangeBuilder<'a> {
    pub fn new(partition: Partition, image: &'a Image, min_insync_replicas: usize) -> Self {
        Self { partition, image, min_insync_replicas, renews_epoch: false, renews_leader_epoch: false }
    }

    /// Below the minimum nothing more is committed, so whoever leaves then goes on holding all that is.
    pub fn set_isr(&mut self, isr: Vec<NodeId>) {
        let Partition { isr: before, eligible, offline, last_eligible, .. } = &mut self.partition;
        offline.retain(|node| !isr.contains(node));
        last_eligible.retain(|node| !isr.contains(node));
        *eligible = before.iter().chain(&*eligible).copied().filter(|node| !isr.contains(node)).collect();
        *before = isr;
        self.clear_eligible_if_isr_suffices();
    }

    /// The leader may commit again, and the eligible replicas would fall behind.
    pub fn clear_eligible_if_isr_suffices(&mut self) {
        if self.partition.isr.len() >= self.min_insync_replicas.min(self.partition.replication_factor()) {
            self.partition.eligible.clear();
            self.partition.last_eligible.clear();
        }
    }

    /// For a replica that goes away with its log intact.
    pub fn leave(&mut self, node: NodeId) {
        self.vacate(node);
        self.elect_if_leaderless();
    }

    /// A leader stays until it has a successor. Says whether the replica has left.
    pub fn leave_unless_needed(&mut self, node: NodeId) -> bool {
        let leaves = self.partition.leader != Some(node) || self.successor().is_some();
        if leaves {
            self.leave(node);
        }
        leaves
    }

    /// For a replica that may lack committed records. Returns whether it was the last known to hold them.
    pub fn disqualify(&mut self, node: NodeId) -> bool {
        let was_last = self.partition.last_eligible == [node] && self.partition.last_known.is_none();
        let was_whole = self.partition.counts_on(node) || was_last;
        self.vacate(node);
        self.partition.eligible.retain(|&other| other != node);
        self.partition.last_eligible.retain(|&other| other != node);
        self.elect_if_leaderless();
        was_whole && self.partition.isr.is_empty() && self.partition.eligible.is_empty()
    }

    /// For a replica that will not be whole again.
    pub fn mark_lost(&mut self, node: NodeId) {
        self.disqualify(node);
        self.partition.last_known.take_if(|last| *last == node);
    }

    /// For a replica of a fenced broker that has all that it synced, and may have acknowledged more.
    pub fn mark_unsynced(&mut self, node: NodeId) {
        let Partition { eligible, last_eligible, last_known, .. } = &mut self.partition;
        if last_known.take_if(|last| *last == node).is_some() || eligible.contains(&node) {
            eligible.retain(|&other| other != node);
            last_eligible.extend((!last_eligible.contains(&node)).then_some(node));
        }
    }

    pub fn note_offline(&mut self, node: NodeId) {
        let Partition { replicas, isr, offline, .. } = &mut self.partition;
        if replicas.contains(&node) && !isr.contains(&node) && !offline.contains(&node) {
            offline.push(node);
        }
    }

    fn vacate(&mut self, node: NodeId) {
        self.set_isr(self.partition.isr.iter().copied().filter(|&other| other != node).collect());
        self.partition.leader.take_if(|leader| *leader == node);
    }

    /// Who would take over from within the ISR. Placement balances this order.
    pub fn successor(&self) -> Option<NodeId> {
        let Partition { replicas, isr, leader, .. } = &self.partition;
        let may_take_over = |&node: &NodeId| Some(node) != *leader && isr.contains(&node) && self.image.is_active(node);
        replicas.iter().copied().find(may_take_over)
    }

    pub fn elect_if_leaderless(&mut self) {
        let eligible = || self.partition.eligible.iter().copied().find(|&node| self.image.is_active(node));
        // Several must first have their logs compared.
        let last = || match self.partition.last_eligible[..] {
            [node] if self.partition.eligible.is_empty() && self.image.is_active(node) => Some(node),
            _ => None,
        };
        if self.partition.leader.is_none()
            && let Some(node) = self.successor().or_else(eligible).or_else(last)
        {
            self.elect(node);
        }
    }

    pub fn elect(&mut self, node: NodeId) {
        if !self.partition.isr.contains(&node) {
            self.set_isr(vec![node]);
        }
        self.partition.leader = Some(node);
        self.partition.last_known = None;
    }
}
