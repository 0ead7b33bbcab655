//! What a shard's replicas ask of the controller, in batches.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use crate::controller::{BrokerRun, Command, IsrChange, MismatchReport, Outcome};
use crate::env::{Env, Signal};
use crate::replica::{ControllerEffect, Partition, Proposal, Recovery};
use crate::shard::Shard;
use crate::types::{ErrorCode, NodeId, PartitionId};

const PARTITIONS_PER_COMMAND: usize = 2000;
const RETRY: Duration = Duration::from_millis(100);

/// Each list holds a partition at most once.
#[derive(Default)]
pub struct ControllerQueue {
    changes: RefCell<BTreeMap<PartitionId, IsrChange>>,
    losses: RefCell<Vec<PartitionId>>,
    halts: RefCell<BTreeSet<PartitionId>>,
    repairs: RefCell<BTreeSet<PartitionId>>,
    mismatches: RefCell<BTreeMap<PartitionId, MismatchReport>>,
    queued: Signal,
}

fn isr_change(leader: NodeId, id: PartitionId, proposal: Proposal) -> IsrChange {
    let Proposal { leader_epoch, partition_epoch, followers } = proposal;
    IsrChange { id, leader_epoch, partition_epoch, isr: std::iter::once((leader, None)).chain(followers).collect() }
}

impl ControllerQueue {
    pub fn queue(&self, node: NodeId, id: PartitionId, request: ControllerEffect) {
        match request {
            ControllerEffect::ProposeIsr(it) => _ = self.changes.borrow_mut().insert(id, isr_change(node, id, it)),
            ControllerEffect::Lost => self.losses.borrow_mut().push(id),
            ControllerEffect::Halted => _ = self.halts.borrow_mut().insert(id),
            ControllerEffect::Repaired => _ = self.repairs.borrow_mut().insert(id),
            ControllerEffect::Mismatch(leader_epoch, follower, mismatch) => {
                let follower = BrokerRun { node: follower.node, epoch: follower.broker_epoch };
                self.mismatches.borrow_mut().insert(id, MismatchReport { id, leader_epoch, follower, mismatch });
            }
        }
        self.queued.notify();
    }

    fn is_empty(&self) -> bool {
        self.mismatches.borrow().is_empty()
            && self.changes.borrow().is_empty()
            && self.losses.borrow().is_empty()
            && self.halts.borrow().is_empty()
            && self.repairs.borrow().is_empty()
    }

    pub(super) async fn run<E: Env>(shard: Rc<Shard<E>>) {
        let queue = &shard.replication.controller;
        loop {
            queue.queued.until(|| !queue.is_empty()).await;
            if !queue.send(&shard).await {
                shard.env.sleep(RETRY).await;
            }
        }
    }

    /// Says whether all went well. What did not is queued again.
    async fn send<E: Env>(&self, shard: &Rc<Shard<E>>) -> bool {
        let (broker, mut went_well) = (BrokerRun { node: shard.config.node_id, epoch: shard.broker_epoch }, true);
        for ids in self.losses.take().chunks(PARTITIONS_PER_COMMAND) {
            let is_committed = shard.command(Command::ReplicasLost { broker, ids: ids.to_vec() }).await.is_ok();
            ids.iter().for_each(|&id| shard.end_recovery(id, Recovery::LossReported { is_committed }));
            went_well &= is_committed;
        }
        for ids in Vec::from_iter(self.halts.take()).chunks(PARTITIONS_PER_COMMAND) {
            if shard.command(Command::ReplicasHalted { broker, ids: ids.to_vec() }).await.is_err() {
                self.halts.borrow_mut().extend(ids);
                went_well = false;
            }
        }
        for some in Vec::from_iter(self.mismatches.take().into_values()).chunks(PARTITIONS_PER_COMMAND) {
            if shard.command(Command::LogMismatches { leader: broker, reports: some.to_vec() }).await.is_err() {
                some.iter().for_each(|&sent| _ = self.mismatches.borrow_mut().entry(sent.id).or_insert(sent));
                went_well = false;
            }
        }
        for ids in Vec::from_iter(self.repairs.take()).chunks(PARTITIONS_PER_COMMAND) {
            let ids = Vec::from_iter(ids.iter().copied().filter(|&id| shard.partitions.is(id, Partition::is_repaired)));
            if shard.command(Command::ReplicasRepaired { broker, ids: ids.clone() }).await.is_err() {
                self.repairs.borrow_mut().extend(ids);
                went_well = false;
            }
        }
        for changes in Vec::from_iter(self.changes.take().into_values()).chunks(PARTITIONS_PER_COMMAND) {
            went_well &= self.send_changes(shard, broker, changes).await;
        }
        went_well
    }

    /// A change that was accepted, or was stale, is settled by the metadata. Any other is sent again or withdrawn.
    async fn send_changes<E: Env>(&self, shard: &Rc<Shard<E>>, broker: BrokerRun, changes: &[IsrChange]) -> bool {
        let verdicts = match shard.command(Command::AlterIsr { leader: broker, changes: changes.to_vec() }).await {
            Ok(Outcome::Each(verdicts)) => verdicts,
            _ => Vec::new(),
        };
        let mut went_well = true;
        for (at, sent) in changes.iter().enumerate() {
            let next = shard.partitions.with(sent.id, |partition| {
                let leader = partition.leader().filter(|_| partition.state().epoch == sent.partition_epoch)?;
                match verdicts.get(at) {
                    Some(Err(ErrorCode::IneligibleReplica)) => {
                        Some(isr_change(broker.node, sent.id, leader.withdrawal()?))
                    }
                    _ => Some(sent.clone()),
                }
            });
            if let Some(next) = next.flatten() {
                went_well &= next.isr != sent.isr;
                self.changes.borrow_mut().insert(next.id, next);
            }
        }
        went_well
    }
}
