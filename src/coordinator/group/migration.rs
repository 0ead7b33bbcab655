//! Which protocol a group speaks. An empty one takes that of its next member. A live one turns into a consumer group
//! when the first such member comes, and back when the last has gone.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{ApiKey, ConsumerGroupHeartbeatRequest, JoinGroupRequest, LeaveGroupRequest};
use tracing::info;

use super::classic::{self, Classic, Joiner, common_protocol};
use super::consumer::{Consumer, check_heartbeat, check_room};
use super::context::Context;
use super::embedded::{ClassicAssignment, PROTOCOL_TYPE, encode_assignment, resolve};
use super::messages::code_of;
use super::records::{Current, Epoch, Generation, GenerationMember, Progress, Record, by_topic};
use super::state::{Group, Members};
use super::{Answer, Client, Denial, Name, Response, weights};
use crate::coordinator::Waiter;
use crate::coordinator::memory::Growth;
use crate::security::acl::Subject;
use crate::types::ErrorCode;

/// What these put in an assignment besides partitions can be lost without harm.
const STOCK_ASSIGNORS: [&str; 4] = ["range", "roundrobin", "sticky", "cooperative-sticky"];

impl Group {
    pub(super) fn join(
        &mut self,
        cx: &mut Context,
        request: &JoinGroupRequest,
        version: i16,
        client: &Client,
        subject: &Subject,
        waiter: Waiter,
    ) -> Result<Option<Response>, Denial> {
        let joiner = Joiner::new(cx, request, client)?;
        match &mut self.members {
            Members::Classic(group) => group.join(cx, request, version, joiner, waiter),
            Members::Consumer(group) if !group.members.is_empty() => {
                let is_member = group.members.contains_key(request.member_id.as_str());
                if !(cx.config.may_upgrade || cx.config.may_downgrade || is_member) {
                    return Err(ErrorCode::InconsistentGroupProtocol.into());
                }
                group.classic_join(cx, request, version, joiner, subject).map(Some)
            }
            _ if !request.member_id.is_empty() => Err(ErrorCode::UnknownMemberId.into()),
            Members::Consumer(group) => {
                // The join may come to nothing, and the offsets' retention must still count from the last departure.
                let (protocol_type, changed_ms) = (PROTOCOL_TYPE.into(), group.changed_ms);
                let empty = Generation { protocol_type, changed_ms, ..Generation::default() };
                let mut records = group.tombstones();
                records.push(Record::Classic(Some(Box::new(empty))));
                cx.write_anyway(&self.id, &records);
                self.replay_all(cx, records);
                self.join(cx, request, version, client, subject, waiter)
            }
            Members::None => {
                let mut group = Box::new(Classic::new(self.id.clone()));
                let outcome = group.join(cx, request, version, joiner, waiter);
                self.members = Members::Classic(group);
                outcome
            }
        }
    }

    pub(super) fn leave(&mut self, cx: &mut Context, request: &LeaveGroupRequest) -> Response {
        let members = request.members.iter().map(|leaver| {
            let (id, instance) = (leaver.member_id.as_str(), leaver.group_instance_id.as_deref());
            let result = match &mut self.members {
                Members::None => Err(ErrorCode::UnknownMemberId),
                Members::Classic(group) => group.leave(cx, id, instance),
                Members::Consumer(group) => group.leave(cx, id, instance),
            };
            MemberResponse::default()
                .with_member_id(leaver.member_id.clone())
                .with_group_instance_id(leaver.group_instance_id.clone())
                .with_error_code(code_of(&result))
        });
        let members = members.collect();
        // Once for all, or a generation could form with members that this request goes on to remove.
        if let Members::Classic(group) = &mut self.members {
            group.complete_join_if_ready(cx);
        }
        Response::Left(members)
    }

    pub(super) fn consumer_heartbeat(
        &mut self,
        cx: &mut Context,
        request: &ConsumerGroupHeartbeatRequest,
        client: &Client,
        subject: &Subject,
    ) -> Answer {
        check_heartbeat(cx, request)?;
        if request.member_epoch == 0 && !matches!(self.members, Members::Consumer(_)) {
            self.upgrade(cx, request.instance_id.as_deref(), subject)?;
        }
        match &mut self.members {
            Members::Consumer(group) => group.heartbeat(cx, request, client, subject),
            // Clients take GROUP_ID_NOT_FOUND as fatal, though a member that timed out has only to join again.
            _ => Err(ErrorCode::UnknownMemberId.into()),
        }
    }

    fn upgrade(&mut self, cx: &mut Context, instance: Option<&str>, subject: &Subject) -> Result<(), Denial> {
        let (mut records, mut number) = (self.membership_tombstones(), 1);
        let mut members = Vec::new();
        if let Members::Classic(group) = &self.members {
            number = group.generation.max(1);
            let refuse = |message| Denial::new(ErrorCode::GroupIdNotFound, message);
            if !group.members.is_empty() && !cx.config.may_upgrade {
                return Err(refuse("This is a classic group, and group.consumer.migration.policy forbids an upgrade."));
            }
            // Refused later, each of the newcomer's retries would cost the others a rebalance.
            let takes_a_place = instance.is_some_and(|instance| group.instances.contains_key(instance));
            check_room(cx, group.members.len() - usize::from(takes_a_place))?;
            for (id, member) in &group.members {
                cx.check_visible(subject, ApiKey::ConsumerGroupHeartbeat, topics_named_by(member))?;
                let converted = upgraded(cx, group, id, member);
                members.extend(converted.ok_or(refuse("This classic group has its own protocol or assignor."))?);
            }
        }
        let taken = members.iter().map(|record| match record {
            Record::Profile(id, Some(profile)) => weights::of_consumer_member(id, profile),
            Record::Target(_, Some(target)) => weights::of_target(target),
            _ => 0,
        });
        let growth = (weights::FIRST_MEMBER + taken.sum::<usize>()).saturating_sub(self.weight().active);
        cx.check_memory(&self.id, Growth::Active, growth)?;
        records.extend([Record::Epoch(Some(Epoch { number, topics_hash: 0 })), Record::TargetEpoch(Some(number))]);
        records.extend(members);
        cx.write(&self.id, &records)?;
        if let Members::Classic(group) = &mut self.members {
            info!(group = ?self.id, members = group.members.len(), "moved to the consumer protocol");
            group.dismiss_waiters(cx, ErrorCode::RebalanceInProgress);
        }
        self.replay_all(cx, records);
        self.resume(cx);
        if let Members::Consumer(group) = &mut self.members {
            // The newcomer may yet be refused.
            group.may_downgrade = true;
        }
        Ok(())
    }

    /// Runs after everything that happens to the group.
    pub(super) fn settle_protocol(&mut self, cx: &mut Context) {
        let generation = match &mut self.members {
            Members::Classic(group) if group.is_unused() => return self.members = Members::None,
            Members::Consumer(group) if group.may_downgrade => {
                group.may_downgrade = false;
                downgraded(cx, group)
            }
            _ => None,
        };
        let Some(generation) = generation else { return };
        let mut records = self.membership_tombstones();
        records.push(Record::Classic(Some(Box::new(generation))));
        // If this is too large, the members go on as they are.
        if cx.write(&self.id, &records).is_ok() {
            self.replay_all(cx, records);
            self.resume(cx);
        }
    }
}

fn topics_named_by(member: &classic::Member) -> impl Iterator<Item = &str> {
    let (subscribed, owned) = member.joiner.params.subscription().map(|it| (it.topics, it.owned)).unwrap_or_default();
    let assigned = ClassicAssignment::parse(&member.assignment).unwrap_or_default().partitions;
    subscribed.into_iter().chain(owned.into_iter().chain(assigned).map(|(name, _)| name))
}

fn upgraded(cx: &Context, group: &Classic, id: &Name, member: &classic::Member) -> Option<[Record<'static>; 3]> {
    let subscription = group.subscription_of(member)?;
    let is_stock = group.protocol.as_deref().is_some_and(|name| STOCK_ASSIGNORS.contains(&name));
    let assignment = ClassicAssignment::parse(&member.assignment)
        .filter(|assignment| is_stock || assignment.user_data.is_empty())?;
    let assigned = resolve(&assignment.partitions, &cx.image);
    // A cooperative member may still be giving up what it owned when it last joined.
    let revoking = &resolve(&subscription.owned, &cx.image) - &assigned;
    let epoch = group.generation;
    let held = |partitions: &BTreeSet<_>| partitions.iter().map(|&partition| (partition, epoch)).collect();
    let progress = if revoking.is_empty() { Progress::Stable } else { Progress::Revoking };
    let current =
        Current { epoch, previous_epoch: epoch, progress, assigned: held(&assigned), revoking: held(&revoking) };
    Some([
        Record::Profile(id.clone(), Some(Arc::new(member.joiner.to_profile(&subscription)))),
        Record::Target(id.clone(), Some(Arc::new(by_topic(&assigned)))),
        Record::Current(id.clone(), Some(current)),
    ])
}

/// `None` unless all members are classic. It has no leader, so it rebalances even if a crash comes first.
fn downgraded(cx: &Context, group: &Consumer) -> Option<Generation> {
    if !cx.config.may_downgrade || group.members.len() > cx.config.classic_max_size {
        return None;
    }
    let params: Vec<_> = group.members.values().map(|member| member.profile.classic.as_ref()).collect::<Option<_>>()?;
    let protocol = common_protocol(params.iter().copied())?;
    let members = group.members.iter().zip(params).map(|((id, member), params)| {
        Some(GenerationMember {
            id: id.clone(),
            instance: member.profile.instance.clone(),
            client: member.profile.client.clone(),
            rebalance_timeout_ms: member.profile.rebalance_timeout_ms,
            session_timeout_ms: params.session_timeout_ms,
            subscription: params.metadata(&protocol)?.clone(),
            assignment: encode_assignment(member.current.held(), params.subscription()?.version, &cx.image),
        })
    });
    Some(Generation {
        protocol_type: PROTOCOL_TYPE.into(),
        // Members that were up to date can still commit before they rejoin.
        number: group.members.values().map(|member| member.current.epoch).max()?,
        members: members.collect::<Option<_>>()?,
        protocol: Some(protocol),
        leader: None,
        changed_ms: cx.wall_ms,
    })
}
