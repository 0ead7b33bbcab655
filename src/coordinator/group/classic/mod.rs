//! A group in the classic protocol, whose members all rejoin for each rebalance and let one of them assign.
//!
//! As in Kafka, a rebalance lives only in memory. Its outcome is stored whole, before any member hears its assignment.

mod join;
mod rebalance;
mod sync;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{HeartbeatRequest, OffsetCommitRequest};

pub use self::join::{Joiner, common_protocol, id_required};
use super::context::Context;
use super::embedded::{PROTOCOL_TYPE, Subscription};
use super::protocols::SupportedProtocols;
use super::records::{Generation, GenerationMember, JoinParams};
use super::{Answer, Name, Response, weights};
use crate::coordinator::Waiter;
use crate::coordinator::memory::{Weight, allocated, allocated_name};
use crate::types::ErrorCode;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Empty,
    /// Members are joining. A group that was empty waits for more of them until `gathering`.
    Preparing {
        until: Duration,
        gathering: Option<Duration>,
    },
    /// The leader is assigning.
    Completing,
    Stable,
}

#[derive(Default)]
pub struct Member {
    /// What it has joined with.
    pub joiner: Joiner,
    /// The last that it was given, which it may hold all through a rebalance.
    pub assignment: Bytes,
    /// Void while it waits for an answer.
    expires: Duration,
    joining: Option<Waiter>,
    syncing: Option<Waiter>,
    owes_sync: bool,
}

impl Member {
    fn bytes(&self) -> usize {
        weights::of_classic_member(&self.joiner) + allocated(self.assignment.len())
    }

    fn renew(&mut self, cx: &mut Context) {
        self.expires = cx.deadline(self.joiner.params.session_timeout_ms);
    }

    fn dismiss(&mut self, cx: &mut Context, code: ErrorCode) {
        for waiter in [self.joining.take(), self.syncing.take()].into_iter().flatten() {
            self.renew(cx);
            cx.answer(waiter, Err(code.into()));
        }
    }
}

#[derive(Default)]
pub struct Classic {
    id: Name,
    pub phase: Phase,
    pub generation: i32,
    /// Empty until a member has joined.
    pub protocol_type: Name,
    pub protocol: Option<Name>,
    leader: Option<Name>,
    pub changed_ms: i64,
    pub members: BTreeMap<Name, Member>,
    /// The member id of each static member.
    pub instances: BTreeMap<Name, Name>,
    /// Ids that were handed out and not yet joined with, and when they lapse.
    pub invited: BTreeMap<Name, Duration>,
    /// Members that have not asked for their assignment by then are removed.
    sync_by: Option<Duration>,
    is_stored: bool,
    member_bytes: usize,
    supported: SupportedProtocols,
    /// The last member that was found not to have rejoined. The search for another goes on from there.
    awaited: Option<Name>,
}

impl Classic {
    pub fn new(id: Name) -> Self {
        Self { id, ..Self::default() }
    }

    pub fn restore(id: Name, stored: Generation) -> Self {
        let Generation { protocol_type, number: generation, protocol, leader, changed_ms, members } = stored;
        let phase = if members.is_empty() { Phase::Empty } else { Phase::Stable };
        let mut group =
            Self { phase, generation, protocol_type, protocol, leader, changed_ms, is_stored: true, ..Self::new(id) };
        for stored in members {
            // A record that named a member twice would leave an instance without one.
            if group.members.contains_key(&stored.id) {
                continue;
            }
            let protocols = vec![(group.protocol.clone().unwrap_or_default(), stored.subscription)];
            let joiner = Joiner {
                instance: stored.instance,
                client: stored.client,
                rebalance_timeout_ms: stored.rebalance_timeout_ms,
                params: JoinParams { session_timeout_ms: stored.session_timeout_ms, protocols },
            };
            group.insert(stored.id, joiner, stored.assignment);
        }
        group
    }

    fn insert(&mut self, id: Name, joiner: Joiner, assignment: Bytes) {
        self.instances.extend(joiner.instance.clone().map(|instance| (instance, id.clone())));
        let member = Member { joiner, assignment, ..Member::default() };
        self.member_bytes += member.bytes();
        self.supported.replace(self.members.get(&id).map(|old| &old.joiner.params), Some(&member.joiner.params));
        self.member_bytes -= self.members.insert(id, member).map_or(0, |old| old.bytes());
    }

    pub fn weight(&self) -> Weight {
        let names: usize = self.protocol.iter().chain([&self.protocol_type]).map(|name| allocated_name(name)).sum();
        let trees = if self.members.is_empty() { 0 } else { weights::FIRST_MEMBER };
        let active = trees + self.member_bytes + weights::INVITATION * self.invited.len();
        Weight { stored: weights::MEMBERSHIP + names, active }
    }

    pub fn is_rebalancing(&self) -> bool {
        matches!(self.phase, Phase::Preparing { .. } | Phase::Completing)
    }

    fn remove(&mut self, cx: &mut Context, id: &str, code: ErrorCode) -> Option<Member> {
        let mut member = self.members.remove(id)?;
        member.dismiss(cx, code);
        if let Some(instance) = &member.joiner.instance {
            self.instances.remove(instance);
        }
        self.member_bytes -= member.bytes();
        self.supported.replace(Some(&member.joiner.params), None);
        if self.members.is_empty() {
            // An emptied tree keeps its first node.
            (self.members, self.instances, self.awaited) = Default::default();
        }
        Some(member)
    }

    fn to_stored(&self) -> Box<Generation> {
        let members = self.members.iter().map(|(id, member)| GenerationMember {
            id: id.clone(),
            instance: member.joiner.instance.clone(),
            client: member.joiner.client.clone(),
            rebalance_timeout_ms: member.joiner.rebalance_timeout_ms,
            session_timeout_ms: member.joiner.params.session_timeout_ms,
            subscription: self.metadata_of(member),
            assignment: member.assignment.clone(),
        });
        Box::new(Generation {
            protocol_type: self.protocol_type.clone(),
            number: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            changed_ms: self.changed_ms,
            members: members.collect(),
        })
    }

    /// What the member said for the group's protocol.
    pub fn metadata_of(&self, member: &Member) -> Bytes {
        self.protocol.as_ref().and_then(|protocol| member.joiner.params.metadata(protocol)).cloned().unwrap_or_default()
    }

    /// Nobody ever joined it, and nobody is about to.
    pub fn is_unused(&self) -> bool {
        !self.is_stored && self.members.is_empty() && self.invited.is_empty()
    }

    /// `None` unless it is a consumer, and its bytes can be read.
    pub fn subscription_of<'a>(&self, member: &'a Member) -> Option<Subscription<'a>> {
        (*self.protocol_type == *PROTOCOL_TYPE).then(|| member.joiner.params.subscription())?
    }

    pub fn subscribed_topics(&self) -> Option<BTreeSet<&str>> {
        let mut topics = BTreeSet::new();
        for member in self.members.values() {
            topics.extend(self.subscription_of(member)?.topics);
        }
        Some(topics)
    }

    pub fn dismiss_waiters(&mut self, cx: &mut Context, code: ErrorCode) {
        self.members.values_mut().for_each(|member| member.dismiss(cx, code));
    }

    fn member(&mut self, id: &str, instance: Option<&str>) -> Result<&mut Member, ErrorCode> {
        check_instance(&self.instances, id, instance)?;
        self.members.get_mut(id).ok_or(ErrorCode::UnknownMemberId)
    }

    /// Renews the session of a member of this generation.
    fn hear(&mut self, cx: &mut Context, id: &str, instance: Option<&str>, generation: i32) -> Result<(), ErrorCode> {
        let is_current = generation == self.generation;
        let member = self.member(id, instance)?;
        is_current.then(|| member.renew(cx)).ok_or(ErrorCode::IllegalGeneration)
    }

    pub fn heartbeat(&mut self, cx: &mut Context, request: &HeartbeatRequest) -> Answer {
        self.hear(cx, &request.member_id, request.group_instance_id.as_deref(), request.generation_id)?;
        match self.phase {
            Phase::Preparing { .. } => Err(ErrorCode::RebalanceInProgress.into()),
            _ => Ok(Response::Done),
        }
    }

    pub fn check_commit(&mut self, cx: &mut Context, request: &OffsetCommitRequest) -> Result<(), ErrorCode> {
        self.hear(cx, &request.member_id, request.group_instance_id.as_deref(), request.generation_id_or_member_epoch)?;
        if self.phase == Phase::Completing { Err(ErrorCode::RebalanceInProgress) } else { Ok(()) }
    }
}

/// A request that names an instance must come from the member that holds it.
pub fn check_instance(instances: &BTreeMap<Name, Name>, id: &str, instance: Option<&str>) -> Result<(), ErrorCode> {
    match instance.map(|instance| instances.get(instance)) {
        Some(None) => Err(ErrorCode::UnknownMemberId),
        Some(Some(holder)) if **holder != *id => Err(ErrorCode::FencedInstanceId),
        _ => Ok(()),
    }
}
