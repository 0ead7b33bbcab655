//! When a voter campaigns. raft-rs would roll its own dice for that, and could not know that a leader has died.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use raft::eraftpb::{Message, MessageType};
use raft::{Raft, StateRole};
use tracing::warn;

use super::Quorum;
use super::membership::raft_id;
use super::memory::Memory;
use crate::env::{Backoff, Env, Signal, timeout};
use crate::metadata::Voter;
use crate::types::NodeId;

const TICKS_PER_FETCH_TIMEOUT: u32 = 10;
/// For this long after hearing from a leader, a voter ignores campaigns. It ends before any follower starts one.
const LEASE_TICKS: usize = 8;
const NEVER: usize = usize::MAX / 2;
/// Doubles with each campaign that finds no leader, up to the election timeout.
const FIRST_PAUSE: Duration = Duration::from_millis(20);

pub fn raft_config(id: u64, applied: u64) -> raft::Config {
    raft::Config {
        id,
        applied,
        pre_vote: true,
        check_quorum: true,
        heartbeat_tick: 1,
        election_tick: LEASE_TICKS,
        max_election_tick: NEVER + 1,
        max_size_per_msg: 1 << 20,
        max_inflight_msgs: 32,
        ..raft::Config::default()
    }
}

pub fn step_down(raft: &mut Raft<Memory>) {
    raft.become_follower(raft.term, raft::INVALID_ID);
}

#[derive(Default)]
pub struct Timer {
    campaign_at: Cell<Duration>,
    campaigns: Cell<u32>,
    moved_forward: Signal,
}

impl<E: Env> Quorum<E> {
    pub(super) async fn keep_time(self: Rc<Self>) {
        // A controller on its own has nothing to time, and so costs nothing while idle.
        if self.peers.borrow().is_empty() && self.settings.bootstrap_servers.is_empty() {
            self.campaign_alone().await;
            self.changed.until(|| !self.peers.borrow().is_empty()).await;
        }
        let (timer, mut tick_at) = (&self.timer, self.env.now());
        while !self.has_failed() {
            let wake_at = tick_at.min(timer.campaign_at.get());
            let moved = timer.moved_forward.until(|| timer.campaign_at.get() < wake_at);
            timeout(&self.env, wake_at.saturating_sub(self.env.now()), moved).await;
            if self.env.now() >= tick_at {
                tick_at = self.env.now() + self.settings.fetch_timeout / TICKS_PER_FETCH_TIMEOUT;
                self.tick();
            }
            if self.env.now() >= timer.campaign_at.get() {
                self.campaign();
            }
            self.process_ready();
        }
    }

    /// Raft ignores a campaign while a committed change of the voters has yet to be applied.
    async fn campaign_alone(&self) {
        self.changed.until(|| self.applied() >= self.node.borrow().raft.raft_log.committed).await;
        self.campaign();
        self.process_ready();
    }

    /// Heartbeats need no disk, so nothing else would replace a leader that can commit nothing.
    fn has_hung_disk(&self) -> bool {
        self.writer.busy_since().is_some_and(|since| self.env.now() > since + 2 * self.settings.fetch_timeout)
    }

    fn tick(&self) {
        if self.has_hung_disk() && self.successor().is_some() {
            warn!("giving up the lead of the quorum, since a write to {} does not end", self.settings.root.display());
            step_down(&mut self.node.borrow_mut().raft);
        }
        self.node.borrow_mut().raft.set_randomized_election_timeout(NEVER);
        self.node.borrow_mut().tick();
        self.update_membership();
        self.bootstrap_if_all_have_met();
    }

    pub(super) fn campaign(&self) {
        let mut node = self.node.borrow_mut();
        let may_lead = node.raft.promotable() && !self.writer.is_installing() && !self.is_resigning.get();
        if may_lead && !self.has_hung_disk() && node.raft.state != StateRole::Leader {
            node.campaign().expect("a campaign is never refused");
        }
        self.timer.campaigns.update(|campaigns| campaigns.saturating_add(1));
        self.back_off();
    }

    fn back_off(&self) {
        let pause = Backoff::new(FIRST_PAUSE, self.settings.election_timeout / 2).after(self.timer.campaigns.get());
        self.campaign_in(pause, pause);
    }

    fn campaign_in(&self, least: Duration, spread: Duration) {
        let at = self.env.now() + least + spread * (self.env.random() % 1024) as u32 / 1024;
        if at < self.timer.campaign_at.replace(at) {
            self.timer.moved_forward.notify();
        }
    }

    /// Never puts a campaign off.
    fn campaign_soon(&self, pause: Duration) {
        if self.env.now() + 2 * pause < self.timer.campaign_at.get() {
            self.campaign_in(pause, pause);
        }
    }

    /// An election may succeed now, if there is no leader.
    pub(super) fn campaign_if_leaderless(&self) {
        if self.node.borrow().raft.leader_id == raft::INVALID_ID {
            self.timer.campaigns.set(0);
            self.campaign_in(FIRST_PAUSE, FIRST_PAUSE);
        }
    }

    /// Before Raft takes a request for a pre-vote. Two voters that granted each other's would split the vote, and one
    /// whose log is too short cannot win. So the better placed goes on, and soon.
    pub(super) fn on_rival_pre_vote(&self, request: &Message) {
        let mut node = self.node.borrow_mut();
        let raft = &mut node.raft;
        if raft.state != StateRole::PreCandidate || request.term <= raft.term {
            return;
        }
        if !raft.raft_log.is_up_to_date(request.index, request.log_term) {
            self.campaign_soon(FIRST_PAUSE);
        } else if request.from < raft.id {
            step_down(raft);
            // Long enough for the rival's answer to our request to come and be ignored.
            self.campaign_in(self.settings.election_timeout / 4, FIRST_PAUSE);
        }
    }

    /// After Raft has taken a message, which found it in the role `before`.
    pub(super) fn note_message(&self, kind: MessageType, from: u64, term: u64, before: StateRole) {
        let (raft, Self { settings, .. }) = (&self.node.borrow().raft, self);
        let has_stood = raft.state == StateRole::Candidate && before != StateRole::Candidate;
        if has_stood || kind == MessageType::MsgRequestVote && raft.vote == from {
            // Each vote waits for a disk, and a new campaign would throw it away.
            self.campaign_in(settings.election_timeout * 3 / 4, settings.election_timeout / 4);
        } else if (raft.leader_id, raft.term) == (from, term) {
            self.timer.campaigns.set(0);
            self.campaign_in(settings.fetch_timeout, settings.election_timeout / 4);
        } else if kind == MessageType::MsgRequestVoteResponse && before == StateRole::Candidate && self.has_lost(raft) {
            self.back_off();
        }
    }

    /// Raft would wait for the votes of the dead too.
    fn has_lost(&self, raft: &Raft<Memory>) -> bool {
        let (granted, refused, _) = raft.prs().tally_votes();
        let linked = self.linked_voters().len();
        raft.state == StateRole::Follower || raft.state == StateRole::Candidate && granted + refused > linked
    }

    /// The link that it had made has ended. A leader that lives makes another at once, and a call to one that is dying
    /// may be neither answered nor refused. Nothing is at risk, since only a majority of pre-votes deposes it.
    pub(super) fn note_hung_up(&self, voter: NodeId) {
        if self.leader() == Some(voter) {
            self.node.borrow_mut().raft.election_elapsed = LEASE_TICKS;
            self.campaign_soon(self.settings.election_timeout / 4);
        }
    }

    /// Its port refuses connections, so there is no point in waiting for it to time out.
    pub(super) fn note_dead(&self, voter: NodeId) {
        if self.leader() == Some(voter) {
            self.node.borrow_mut().raft.leader_id = raft::INVALID_ID;
            self.campaign_if_leaderless();
            self.process_ready();
        }
    }

    /// Before a stop: hands the lead to the voter that has most of the log.
    pub async fn resign(&self) {
        self.is_resigning.set(true);
        self.changed.notify();
        let Some(successor) = self.successor() else { return };
        self.node.borrow_mut().transfer_leader(successor);
        self.process_ready();
        let is_replaced = || self.leader().is_some_and(|leader| leader != self.settings.node);
        timeout(&self.env, self.settings.election_timeout, self.changed.until(is_replaced)).await;
    }

    pub(super) fn successor(&self) -> Option<u64> {
        let node = self.node.borrow();
        let matched = |id: &u64| node.raft.prs().get(*id).map(|progress| progress.matched);
        self.linked_voters().iter().map(raft_id).max_by_key(matched).filter(|_| node.raft.state == StateRole::Leader)
    }

    fn linked_voters(&self) -> Vec<Voter> {
        let votes = |voter: &Voter| self.with_applied(|applied| applied.membership.voters.contains(voter));
        self.linked().into_iter().filter(votes).collect()
    }
}
