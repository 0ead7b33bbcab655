//! Admitting, changing and removing members, whichever protocol they speak.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::OffsetCommitRequest;
use tracing::info;

use super::{Consumer, Member, member_tombstones};
use crate::coordinator::group::answers::READ_ONLY;
use crate::coordinator::group::classic::check_instance;
use crate::coordinator::group::context::Context;
use crate::coordinator::group::offsets::MEMBER_EPOCHS_FROM;
use crate::coordinator::group::records::{Current, Profile, Progress, Record};
use crate::coordinator::group::{Denial, MAX_MEMBERS, MAX_PATTERNS, Name, weights};
use crate::coordinator::memory::Growth;
use crate::types::planted::{Fault, is_planted};
use crate::types::{ErrorCode, PartitionId};

impl Member {
    pub(super) fn renew(&mut self, cx: &mut Context, group: &str) {
        let timeout_ms = match &self.profile.classic {
            Some(params) => params.session_timeout_ms,
            None => cx.config.timing(cx.image.group_overrides.get(group).map(Arc::as_ref)).session_timeout_ms,
        };
        self.expires = cx.deadline(if is_planted(Fault::MembersNeverExpire) { i32::MAX } else { timeout_ms });
    }

    pub(super) fn start_rebalance_timer(&mut self, cx: &mut Context) {
        self.must_act_by = Some(cx.deadline(self.profile.rebalance_timeout_ms));
    }

    fn deadline(&self) -> Duration {
        self.must_act_by.map_or(self.expires, |by| by.min(self.expires))
    }

    fn wrong_epoch(&self) -> ErrorCode {
        if self.profile.classic.is_some() { ErrorCode::IllegalGeneration } else { ErrorCode::StaleMemberEpoch }
    }
}

impl Consumer {
    pub(super) fn member(&self, id: &str, instance: Option<&str>) -> Result<(&Name, &Member), ErrorCode> {
        check_instance(&self.instances, id, instance)?;
        self.members.get_key_value(id).ok_or(ErrorCode::UnknownMemberId)
    }

    pub(super) fn admitted(&mut self, id: &str) -> &mut Member {
        self.members.get_mut(id).expect("the member has been found or admitted by this request")
    }

    /// Stores what a member says of itself. A static one may take the place, and the partitions, of `replaced`.
    pub(super) fn store_member(
        &mut self,
        cx: &mut Context,
        id: &Name,
        replaced: Option<&Name>,
        profile: Profile,
    ) -> Result<(), Denial> {
        let before = self.members.get(replaced.unwrap_or(id));
        let mut records = Vec::new();
        match before {
            None => check_room(cx, self.members.len())?,
            Some(member) if replaced.is_none() && *member.profile == profile => return Ok(()),
            Some(_) => {}
        }
        if cx.is_read_only() {
            return Err(READ_ONLY);
        }
        let freed = before.map_or(0, |member| weights::of_consumer_member(replaced.unwrap_or(id), &member.profile));
        cx.check_memory(&self.id, Growth::Active, weights::of_consumer_member(id, &profile).saturating_sub(freed))?;
        let is_new_pattern = profile.pattern.as_ref().is_some_and(|pattern| !self.patterns.contains_key(pattern));
        if is_new_pattern && self.patterns.len() >= MAX_PATTERNS {
            return Err(Denial::new(ErrorCode::InvalidRequest, "The group has as many patterns as it may have."));
        }
        let displaces_another = replaced.is_some_and(|old| old != id && self.members.contains_key(id));
        let moves_targets = displaces_another
            || before.is_none_or(|Member { profile: old, .. }| {
                (&old.topics, &old.pattern, &old.assignor) != (&profile.topics, &profile.pattern, &profile.assignor)
            });
        let is_classic = profile.classic.is_some();
        let turns_classic = is_classic && before.is_some_and(|member| member.profile.classic.is_none());

        records.extend(replaced.into_iter().flat_map(member_tombstones));
        records.push(Record::Profile(id.clone(), Some(Arc::new(profile))));
        if let Some(old) = before.filter(|_| replaced.is_some()) {
            records.push(Record::Target(id.clone(), Some(old.target.clone())));
            records.push(Record::Current(id.clone(), Some(restarted(&old.current, 0))));
        }
        records.extend(moves_targets.then(|| self.next_epoch()));
        let is_new = before.is_none();
        self.write(cx, records)?;

        if is_new {
            info!(group = ?self.id, member = ?id, "a member joined");
        }
        if moves_targets {
            self.hashed_in = 0;
            self.forget_unused_patterns(cx);
        }
        if is_new_pattern {
            self.matched_in = 0;
        }
        self.may_downgrade |= turns_classic;
        Ok(())
    }

    pub(super) fn remove(&mut self, cx: &mut Context, id: &Name, reason: &str) {
        info!(group = ?self.id, member = ?id, "removed a member that {reason}");
        self.write_anyway(cx, member_tombstones(id).into_iter().chain([self.next_epoch()]).collect());
        self.forget_unused_patterns(cx);
        (self.hashed_in, self.may_downgrade) = (0, true);
    }

    /// LeaveGroup, from a classic member or from an operator, who names a static member by its instance alone.
    pub fn leave(&mut self, cx: &mut Context, id: &str, instance: Option<&str>) -> Result<(), ErrorCode> {
        let holder = instance.filter(|_| id.is_empty()).and_then(|instance| self.instances.get(instance));
        let id = self.member(holder.map_or(id, |holder| holder), instance)?.0.clone();
        self.remove(cx, &id, "left");
        Ok(())
    }

    pub fn resume(&mut self, cx: &mut Context) {
        for member in self.members.values_mut() {
            member.renew(cx, &self.id);
            if member.current.progress == Progress::Revoking {
                member.start_rebalance_timer(cx);
            }
        }
    }

    pub fn on_timeout(&mut self, cx: &mut Context) -> Option<Duration> {
        let late = self.members.iter().filter(|(_, member)| member.deadline() <= cx.now);
        for (id, is_silent) in late.map(|(id, member)| (id.clone(), member.expires <= cx.now)).collect::<Vec<_>>() {
            self.remove(cx, &id, if is_silent { "sent no heartbeat" } else { "did not rebalance in time" });
        }
        if self.has_deferred_changes {
            // What is too large has been logged, and heartbeats try again.
            let _ = self.refresh_targets(cx);
        }
        let assignment = self.has_deferred_changes.then_some(self.next_assignment);
        self.members.values().map(Member::deadline).chain(assignment).min()
    }

    /// A commit may race with a rise of the epoch, so an older one counts for partitions held ever since.
    pub fn check_commit(&self, cx: &Context, request: &OffsetCommitRequest, version: i16) -> Result<(), ErrorCode> {
        let (_, member) = self.member(&request.member_id, None)?;
        if member.profile.classic.is_none() && version < MEMBER_EPOCHS_FROM {
            return Err(ErrorCode::UnsupportedVersion);
        }
        let (epoch, current) = (request.generation_id_or_member_epoch, &member.current);
        let has_held_all = || {
            request.topics.iter().all(|asked| {
                let Some(topic) = cx.image.topic_named(&asked.name) else { return true };
                asked.partitions.iter().all(|partition| {
                    let id = PartitionId { topic: topic.id, index: partition.partition_index };
                    current.assigned.get(&id).or(current.revoking.get(&id)).is_some_and(|&since| since <= epoch)
                })
            })
        };
        let is_current = epoch == current.epoch || (epoch < current.epoch && has_held_all());
        if is_current { Ok(()) } else { Err(member.wrong_epoch()) }
    }

    /// Tools, and clients before the consumer protocol, name no member.
    pub fn check_fetch(&self, id: Option<&str>, epoch: i32) -> Result<(), ErrorCode> {
        if id.is_none() && epoch < 0 {
            return Ok(());
        }
        let (_, member) = self.member(id.unwrap_or_default(), None)?;
        if epoch == member.current.epoch { Ok(()) } else { Err(member.wrong_epoch()) }
    }
}

/// The place of a static member whose process has ended, and so has nothing left to revoke.
pub(super) fn restarted(current: &Current, epoch: i32) -> Current {
    let assigned = current.assigned.keys().map(|&partition| (partition, 0)).collect();
    Current { epoch, assigned, ..Current::default() }
}

/// Whether a group of so many members can take one more.
pub fn check_room(cx: &Context, members: usize) -> Result<(), Denial> {
    if members < cx.config.consumer_max_size.min(MAX_MEMBERS) {
        return Ok(());
    }
    Err(Denial::new(ErrorCode::GroupMaxSizeReached, "The group has as many members as it may have."))
}
