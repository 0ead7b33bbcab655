//! Gives a replica the role that the metadata and the state of its log call for.

use std::rc::Rc;
use std::time::Duration;

use tracing::{info, warn};

use super::Leading;
use crate::env::{Env, Priority};
use crate::replica::follower;
use crate::shard::partitions::{Partition, Role};
use crate::shard::{AppendReply, Shard};
use crate::types::{ErrorCode, Level, LogEnd, NodeId, Offset, PartitionId};

const RETRY_MENDING: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Duty {
    Lead,
    Follow(NodeId),
    ReportLoss,
    Repair,
    /// Before level 4, when no replica answers one that is being repaired.
    CopyAgain,
    Refresh,
    Wait,
}

#[derive(Clone, Copy)]
pub enum Mend {
    Truncate(Offset),
    StartOver(Offset),
}

/// For a leader whose epoch has only been renewed, as when a replica is dropped. Its producers need not notice.
fn heir_of<E: Env>(partition: &mut Partition<E>, duty: Duty) -> Option<Leading<E>> {
    let epoch = partition.state.leader_epoch;
    partition.leading().filter(|leading| matches!(duty, Duty::Lead) && leading.leader.epoch.0 + 1 == epoch.0)?;
    let mut heir = Leading::new(partition);
    heir.leader.inherit(&mut partition.leading()?.leader);
    Some(heir)
}

impl<E: Env> Shard<E> {
    /// Safe to call at any time.
    pub(in crate::shard) fn take_role(self: &Rc<Self>, id: PartitionId) {
        let changed = self.with_partition(id, |partition| {
            partition.store.share(&partition.log, partition.state.replicas.len() > 1);
            self.review_durability(partition);
            let (log, isr) = (&partition.log, &partition.state.isr);
            if log.is_readable() && !log.takes_batches() && isr.len() > 1 && isr.contains(&self.config.node_id) {
                self.replication.reports.report_halt(id);
            }
            if log.is_readable() && partition.state.last_known == Some(self.config.node_id) {
                self.replication.reports.report_any_repair(id);
            }
            let (duty, epoch) = (self.duty_of(partition), partition.state.leader_epoch);
            match (&partition.role, duty) {
                (Role::Mending, _) | (Role::Idle, Duty::Wait) => None,
                (Role::Leading(leading), Duty::Lead) if leading.leader.epoch == epoch => None,
                (Role::Following(following), Duty::Follow(_)) if following.epoch == epoch => None,
                _ => Some(duty),
            }
        });
        if let Some(duty) = changed.flatten() {
            let heir = self.with_partition(id, |partition| heir_of(partition, duty)).flatten();
            self.end_role(id, Role::Idle, ErrorCode::NotLeaderOrFollower);
            self.begin(id, duty, heir);
        }
        self.advance(id, |partition| {
            self.update_isr(partition);
            self.review_subscription(partition);
        });
        self.coordinators.review(self, id);
    }

    pub(super) fn review_durability(&self, partition: &Partition<E>) {
        let is_wanted = partition.log.config().acks_from_memory && partition.internal_topic.is_none();
        partition.store.ack_from_memory(&partition.log, is_wanted);
    }

    fn duty_of(&self, partition: &Partition<E>) -> Duty {
        let (node, state) = (self.config.node_id, &partition.state);
        if partition.log.is_lost() {
            return match state.leader {
                _ if !partition.is_known_lost => Duty::ReportLoss,
                _ if state.replicas.len() > 1 && self.cluster().level >= Level::Four => Duty::Repair,
                // What is left is given up only once nobody counts on it, and there is a better copy.
                Some(_) if !state.counts_on(node) => Duty::CopyAgain,
                _ => Duty::Wait,
            };
        }
        let can_follow = partition.log.takes_batches() || !self.wants_batches(&partition.log);
        match state.leader {
            Some(_) if partition.resigned_in == Some(state.leader_epoch) => Duty::Wait,
            Some(leader) if leader == node => Duty::Lead,
            Some(_) if !can_follow || partition.log.is_paused() => Duty::Wait,
            Some(_) if partition.may_have_dead_keys && !state.may_elect(node) => Duty::Refresh,
            Some(leader) => Duty::Follow(leader),
            None => Duty::Wait,
        }
    }

    fn begin(self: &Rc<Self>, id: PartitionId, duty: Duty, heir: Option<Leading<E>>) {
        if let Duty::Refresh = duty {
            let is_loss = self.with_partition(id, |partition| {
                partition.may_have_dead_keys = false;
                partition.log.size() > 0 && self.follows_a_loss(&partition.log)
            });
            return self.mend_after_keeping(
                id,
                Mend::StartOver(Offset(0)),
                is_loss.and_then(|it| it.then_some(Offset(0))),
            );
        }
        if let Duty::CopyAgain = duty {
            warn!("copying the damaged partition {} from its leader", self.name_of(id));
            return self.mend(id, Mend::StartOver(Offset(0)));
        }
        self.with_partition(id, |partition| {
            partition.role = match duty {
                Duty::Lead => Role::Leading(heir.unwrap_or_else(|| Leading::new(partition))),
                Duty::Follow(leader) => Role::Following(self.follow(partition, leader, self.id)),
                Duty::ReportLoss => {
                    self.replication.reports.report_loss(id);
                    Role::Mending
                }
                Duty::Repair => {
                    self.env.spawn(
                        Priority::Background,
                        self.clone().repair(partition.store.clone(), partition.log.clone()),
                    );
                    Role::Mending
                }
                Duty::CopyAgain | Duty::Refresh | Duty::Wait => Role::Idle,
            };
        });
    }

    /// Whoever waits on the old role is told `code`, or looks again.
    pub(in crate::shard) fn end_role(self: &Rc<Self>, id: PartitionId, next: Role<E>, code: ErrorCode) {
        self.coordinators.stop(self, id);
        self.with_partition(id, |partition| {
            match std::mem::replace(&mut partition.role, next) {
                Role::Leading(mut leading) => {
                    leading.leader.fail_all(code, |to, result| self.reply(to, AppendReply::Done(result)));
                    leading.taps.iter().for_each(|tap| tap.end());
                }
                Role::Following(following) => following.end(id),
                Role::Idle | Role::Mending => {}
            }
            self.mark_changed(&mut partition.watchers);
        });
    }

    pub(super) fn mend(self: &Rc<Self>, id: PartitionId, mend: Mend) {
        self.mend_after_keeping(id, mend, None);
    }

    /// First sets aside the records from `kept` on.
    pub(super) fn mend_after_keeping(self: &Rc<Self>, id: PartitionId, mend: Mend, kept: Option<Offset>) {
        self.end_role(id, Role::Mending, ErrorCode::NotLeaderOrFollower);
        let Some((store, log)) = self.with_partition(id, |p| (p.store.clone(), p.log.clone())) else { return };
        let (shard, end) = (self.clone(), log.next_offset());
        self.env.spawn(Priority::Data, async move {
            if let Some(from) = kept {
                shard.set_aside(&store, &log, from).await;
            }
            let (outcome, what, offset) = match mend {
                Mend::Truncate(to) => {
                    (store.truncator.truncate(&log, to).await, "is cut back from where it diverged, at", to)
                }
                Mend::StartOver(at) => (store.truncator.restart_at(&log, at).await, "starts again from", at),
            };
            match outcome {
                Ok(()) => info!(former_end = end.0, "partition {} {what} offset {offset}", shard.name_of(id)),
                Err(_) => shard.env.sleep(RETRY_MENDING).await,
            }
            shard.resume_after_mending(id, |partition| partition.is_known_lost &= partition.log.is_lost());
        });
    }

    pub(super) fn resume_after_mending(self: &Rc<Self>, id: PartitionId, note: impl FnOnce(&mut Partition<E>)) {
        self.with_partition(id, |partition| {
            if let Role::Mending = partition.role {
                partition.role = Role::Idle;
                note(partition);
            }
        });
        self.take_role(id);
        self.review_early(id);
    }

    pub(in crate::shard) fn name_of(&self, id: PartitionId) -> String {
        let name = self.cluster().topic(id.topic).map_or_else(|| id.topic.to_string(), |topic| topic.name.to_string());
        format!("{name}-{}", id.index)
    }

    /// For an unclean election. A damaged log is no candidate.
    pub(in crate::shard) fn own_log_end(&self, id: PartitionId) -> Option<LogEnd> {
        self.with_partition(id, |partition| partition.log.is_writable().then(|| follower::log_end(&partition.log)))?
    }
}
