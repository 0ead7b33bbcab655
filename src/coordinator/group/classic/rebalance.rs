//! From one generation to the next: the join phase, departures and timeouts.

use std::time::Duration;

use tracing::info;

use super::{Classic, Member, Phase};
use crate::coordinator::group::context::Context;
use crate::coordinator::group::records::Record;
use crate::coordinator::group::{Name, Response, count_visits};
use crate::types::ErrorCode;

/// How long a join phase that only absent static members are left in goes on, at least.
const MIN_EXTENSION_MS: i32 = 1000;

impl Classic {
    pub fn resume(&mut self, cx: &mut Context) {
        self.members.values_mut().for_each(|member| member.renew(cx));
        if self.members.len() > cx.config.classic_max_size {
            self.start_rebalance(cx, "it is larger than group.max.size");
        } else if self.leader.is_none() && !self.members.is_empty() {
            self.start_rebalance(cx, "it has returned to the classic protocol");
        }
    }

    fn rebalance_timeout_ms(&self) -> i32 {
        self.members.values().map(|member| member.joiner.rebalance_timeout_ms).max().unwrap_or(0)
    }

    pub(super) fn enter(&mut self, cx: &Context, phase: Phase) {
        (self.phase, self.changed_ms) = (phase, cx.wall_ms);
    }

    pub(super) fn start_rebalance(&mut self, cx: &mut Context, reason: &str) {
        if matches!(self.phase, Phase::Preparing { .. }) {
            return;
        }
        info!(group = ?self.id, generation = self.generation, "rebalancing, because {reason}");
        for member in self.members.values_mut().filter(|member| member.syncing.is_some()) {
            member.dismiss(cx, ErrorCode::RebalanceInProgress);
        }
        let delay_ms = cx.config.initial_rebalance_delay_ms;
        let gathering = (self.phase == Phase::Empty && delay_ms > 0).then(|| cx.deadline(delay_ms));
        let until = cx.deadline(self.rebalance_timeout_ms());
        self.sync_by = None;
        self.enter(cx, Phase::Preparing { until, gathering });
    }

    /// Where one new member came, more may follow.
    pub(super) fn gather_longer(&mut self, cx: &mut Context) {
        if let Phase::Preparing { gathering: Some(gathering), .. } = &mut self.phase {
            *gathering = cx.deadline(cx.config.initial_rebalance_delay_ms);
        }
    }

    pub fn complete_join_if_ready(&mut self, cx: &mut Context) {
        let Phase::Preparing { gathering, .. } = self.phase else { return };
        let expects_more = gathering.is_some() || !self.invited.is_empty();
        if self.members.is_empty() || (!expects_more && self.have_all_joined()) {
            self.complete_join(cx);
        }
    }

    fn have_all_joined(&mut self) -> bool {
        let from = self.awaited.take().unwrap_or_default();
        let in_turn = self.members.range(from.clone()..).chain(self.members.range(..from));
        let awaited = in_turn.inspect(|_| count_visits(1)).find(|(_, member)| member.joining.is_none());
        self.awaited = awaited.map(|(id, _)| id.clone());
        self.awaited.is_none()
    }

    /// Static members that have not rejoined keep their place until their sessions end.
    fn complete_join(&mut self, cx: &mut Context) {
        self.expel(cx, "did not rejoin in time", |member| member.joining.is_none() && member.joiner.instance.is_none());
        let has_joined = |id: &&Name| self.members.get(*id).is_some_and(|member| member.joining.is_some());
        self.leader = self.leader.iter().chain(self.members.keys()).find(has_joined).cloned();
        if self.leader.is_none() && !self.members.is_empty() {
            let until = cx.deadline(self.rebalance_timeout_ms().max(MIN_EXTENSION_MS));
            self.phase = Phase::Preparing { until, gathering: None };
            return;
        }
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.favourite_protocol();
        if self.members.is_empty() {
            self.enter(cx, Phase::Empty);
            self.is_stored = true;
            return cx.write_anyway(&self.id, &[Record::Classic(Some(self.to_stored()))]);
        }
        self.enter(cx, Phase::Completing);
        self.sync_by = Some(cx.deadline(self.rebalance_timeout_ms()));
        let mut waiters = Vec::new();
        for (id, member) in &mut self.members {
            member.owes_sync = true;
            if let Some(waiter) = member.joining.take() {
                member.renew(cx);
                waiters.push((id.clone(), waiter));
            }
        }
        waiters.into_iter().for_each(|(id, waiter)| cx.answer(waiter, Ok(Response::Joined(self.joined(&id)))));
    }

    /// An operator names a static member by its instance alone. `complete_join_if_ready` must follow the last leaver.
    pub fn leave(&mut self, cx: &mut Context, id: &str, instance: Option<&str>) -> Result<(), ErrorCode> {
        if self.invited.remove(id).is_none() {
            let holder = instance.filter(|_| id.is_empty()).and_then(|instance| self.instances.get(instance)).cloned();
            let id = holder.as_deref().unwrap_or(id);
            self.member(id, instance)?;
            self.remove(cx, id, ErrorCode::UnknownMemberId);
            self.start_rebalance(cx, "a member left");
        }
        Ok(())
    }

    fn expel(&mut self, cx: &mut Context, fault: &str, is_at_fault: impl Fn(&Member) -> bool) {
        let at_fault = self.members.iter().filter(|(_, member)| is_at_fault(member));
        for id in at_fault.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            info!(group = ?self.id, member = ?id, "removed a member that {fault}");
            self.remove(cx, &id, ErrorCode::UnknownMemberId);
            self.start_rebalance(cx, "a member timed out");
        }
    }

    pub fn on_timeout(&mut self, cx: &mut Context) -> Option<Duration> {
        let now = cx.now;
        let session_end = |member: &Member| member.joining.or(member.syncing).is_none().then_some(member.expires);
        self.invited.retain(|_, lapses| *lapses > now);
        self.expel(cx, "sent no heartbeat", |member| session_end(member).is_some_and(|end| end <= now));
        if self.sync_by.take_if(|by| *by <= now).is_some() {
            self.expel(cx, "did not ask for its assignment", |member| member.owes_sync);
        }
        if let Phase::Preparing { until, gathering } = &mut self.phase {
            gathering.take_if(|gathering| *gathering <= now);
            if *until <= now { self.complete_join(cx) } else { self.complete_join_if_ready(cx) }
        }

        let of_phase = match self.phase {
            Phase::Preparing { until, gathering } => [Some(until), gathering],
            _ => [self.sync_by, None],
        };
        let sessions = self.members.values().filter_map(session_end);
        sessions.chain(self.invited.values().copied()).chain(of_phase.into_iter().flatten()).min()
    }
}
