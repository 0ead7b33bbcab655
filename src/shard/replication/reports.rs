//! What a shard's replicas ask of the controller, in batches: changes of an ISR, verdicts on disputes, and that a failed log be left out.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use crate::controller::{BrokerRun, Command, IsrChange, MismatchReport, Outcome};
use crate::env::{Env, Signal};
use crate::shard::Shard;
use crate::types::{ErrorCode, PartitionId};

const PARTITIONS_PER_COMMAND: usize = 2000;
const RETRY: Duration = Duration::from_millis(100);

/// Each holds a partition at most once.
#[derive(Default)]
pub struct Reports {
    changes: RefCell<BTreeMap<PartitionId, IsrChange>>,
    losses: RefCell<Vec<PartitionId>>,
    halts: RefCell<BTreeSet<PartitionId>>,
    repairs: RefCell<BTreeSet<PartitionId>>,
    /// Replicas that have all again that they had when they were last lost.
    repaired: RefCell<BTreeSet<PartitionId>>,
    disputes: RefCell<BTreeMap<PartitionId, MismatchReport>>,
    waiting: Signal,
}

impl Reports {
    pub fn propose(&self, change: IsrChange) {
        self.changes.borrow_mut().insert(change.id, change);
        self.waiting.notify();
    }

    pub fn report_loss(&self, id: PartitionId) {
        self.repaired.borrow_mut().remove(&id);
        self.losses.borrow_mut().push(id);
        self.waiting.notify();
    }

    pub fn report_halt(&self, id: PartitionId) {
        self.halts.borrow_mut().insert(id);
        self.waiting.notify();
    }

    pub fn report_dispute(&self, dispute: MismatchReport) {
        self.disputes.borrow_mut().insert(dispute.id, dispute);
        self.waiting.notify();
    }

    pub fn note_repair(&self, id: PartitionId) {
        self.repaired.borrow_mut().insert(id);
    }

    /// For a replica that has left this broker.
    pub fn forget(&self, id: PartitionId) {
        self.repaired.borrow_mut().remove(&id);
    }

    /// Whenever the partition waits for this replica, since a report of its loss may arrive after its repair.
    pub fn report_any_repair(&self, id: PartitionId) {
        self.repairs.borrow_mut().extend(self.repaired.borrow().get(&id));
        self.waiting.notify();
    }

    fn is_empty(&self) -> bool {
        self.disputes.borrow().is_empty()
            && self.changes.borrow().is_empty()
            && self.losses.borrow().is_empty()
            && self.halts.borrow().is_empty()
            && self.repairs.borrow().is_empty()
    }
}

impl<E: Env> Shard<E> {
    pub(super) async fn report_forever(self: Rc<Self>) {
        let reports = &self.replication.reports;
        let run = BrokerRun { node: self.config.node_id, epoch: self.broker_epoch };
        loop {
            reports.waiting.until(|| !reports.is_empty()).await;
            let mut went_well = true;
            for ids in reports.losses.take().chunks(PARTITIONS_PER_COMMAND) {
                went_well &= self.send_losses(run, ids).await;
            }
            for ids in Vec::from_iter(reports.halts.take()).chunks(PARTITIONS_PER_COMMAND) {
                if self.command(Command::ReplicasHalted { broker: run, ids: ids.to_vec() }).await.is_err() {
                    reports.halts.borrow_mut().extend(ids);
                    went_well = false;
                }
            }
            for disputes in Vec::from_iter(reports.disputes.take().into_values()).chunks(PARTITIONS_PER_COMMAND) {
                if self.command(Command::LogMismatches { leader: run, reports: disputes.to_vec() }).await.is_err() {
                    disputes.iter().for_each(|&sent| _ = reports.disputes.borrow_mut().entry(sent.id).or_insert(sent));
                    went_well = false;
                }
            }
            for ids in Vec::from_iter(reports.repairs.take()).chunks(PARTITIONS_PER_COMMAND) {
                went_well &= self.send_repairs(run, ids).await;
            }
            let changes: Vec<_> = reports.changes.take().into_values().collect();
            for changes in changes.chunks(PARTITIONS_PER_COMMAND) {
                went_well &= self.send_changes(run, changes).await;
            }
            if !went_well {
                self.env.sleep(RETRY).await;
            }
        }
    }

    async fn send_losses(self: &Rc<Self>, broker: BrokerRun, ids: &[PartitionId]) -> bool {
        let is_known = self.command(Command::ReplicasLost { broker, ids: ids.to_vec() }).await.is_ok();
        ids.iter().for_each(|&id| self.resume_after_mending(id, |partition| partition.is_known_lost = is_known));
        is_known
    }

    async fn send_repairs(self: &Rc<Self>, broker: BrokerRun, ids: &[PartitionId]) -> bool {
        let is_whole = |id: &PartitionId| self.replication.reports.repaired.borrow().contains(id);
        let ids = Vec::from_iter(ids.iter().copied().filter(is_whole));
        let is_known = self.command(Command::ReplicasRepaired { broker, ids: ids.clone() }).await.is_ok();
        self.replication.reports.repairs.borrow_mut().extend(ids.into_iter().filter(|_| !is_known));
        is_known
    }

    /// A change that was accepted, or was stale, is settled by the metadata. Any other is sent again or withdrawn.
    async fn send_changes(self: &Rc<Self>, leader: BrokerRun, changes: &[IsrChange]) -> bool {
        let verdicts = match self.command(Command::AlterIsr { leader, changes: changes.to_vec() }).await {
            Ok(Outcome::Each(verdicts)) => verdicts,
            _ => Vec::new(),
        };
        let mut went_well = true;
        for (at, sent) in changes.iter().enumerate() {
            let next = self.with_partition(sent.id, |partition| {
                let is_open = partition.state.epoch == sent.partition_epoch;
                let leading = partition.leading().filter(|_| is_open)?;
                match verdicts.get(at) {
                    Some(Err(ErrorCode::IneligibleReplica)) => {
                        leading.isr_change(leader.node, leading.leader.isr.as_ref()?.withdrawal())
                    }
                    _ => Some(sent.clone()),
                }
            });
            if let Some(next) = next.flatten() {
                went_well &= next.isr != sent.isr;
                self.replication.reports.propose(next);
            }
        }
        went_well
    }
}
