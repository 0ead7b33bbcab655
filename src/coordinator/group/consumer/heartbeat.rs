//! ConsumerGroupHeartbeat, by which a member joins, reports, hears its assignment and leaves.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest as Heartbeat, ConsumerGroupHeartbeatResponse};

use super::membership::restarted;
use super::{Consumer, Member};
use crate::coordinator::group::answers::READ_ONLY;
use crate::coordinator::group::context::Context;
use crate::coordinator::group::messages::text;
use crate::coordinator::group::records::{Profile, Progress, Record, by_topic};
use crate::coordinator::group::{Answer, Client, Denial, Name, Response};
use crate::security::acl::Subject;
use crate::types::{ErrorCode, Id, PartitionId};

const JOIN: i32 = 0;
const LEAVE: i32 = -1;
/// A static member leaves its place for its next incarnation.
const STEP_OUT: i32 = -2;
/// A member that waits for partitions asks this often, so that they do not lie idle for a whole interval.
const EAGER_INTERVAL_MS: i32 = 500;

/// What can be told without the group.
pub fn check_heartbeat(cx: &Context, request: &Heartbeat) -> Result<(), Denial> {
    let is_blank = |text: Option<&str>| text.is_some_and(|text| text.trim().is_empty());
    let fault = match request.member_epoch {
        _ if is_blank(request.instance_id.as_deref()) => "The instance id is empty.",
        _ if is_blank(request.rack_id.as_deref()) => "The rack is empty.",
        JOIN if request.rebalance_timeout_ms < 0 => "A joining member must give its rebalance timeout.",
        JOIN if request.topic_partitions.as_ref().is_none_or(|owned| !owned.is_empty()) => {
            "A joining member must report an empty list of partitions."
        }
        JOIN if request.subscribed_topic_names.is_none() && request.subscribed_topic_regex.is_none() => {
            "A joining member must subscribe to topics or to a pattern."
        }
        STEP_OUT if request.instance_id.is_none() => "Only a static member can leave for a while.",
        ..STEP_OUT => "The member epoch is below -2.",
        _ if request.server_assignor.as_deref().is_some_and(|name| !cx.config.assignors.iter().any(|a| a == name)) => {
            let message = "The assignor is not in group.consumer.assignors.";
            return Err(Denial::new(ErrorCode::UnsupportedAssignor, message));
        }
        ..=JOIN if cx.is_read_only() => return Err(READ_ONLY),
        _ => return Ok(()),
    };
    Err(Denial::new(ErrorCode::InvalidRequest, fault))
}

impl Consumer {
    pub fn heartbeat(&mut self, cx: &mut Context, request: &Heartbeat, client: &Client, subject: &Subject) -> Answer {
        if request.member_epoch < JOIN {
            return self.depart(cx, request);
        }
        let owned: Option<BTreeSet<_>> = request.topic_partitions.as_ref().map(|topics| {
            let ids = topics.iter().flat_map(|owned| {
                owned.partitions.iter().map(|&index| PartitionId { topic: Id(owned.topic_id), index })
            });
            ids.collect()
        });
        let (id, replaced) = self.identify(cx, request, owned.as_ref())?;
        let before = self.members.get(replaced.as_ref().unwrap_or(&id)).filter(|_| request.member_epoch != JOIN);
        let profile = updated(before.map_or_else(Profile::default, |m| Profile::clone(&m.profile)), request, client);
        self.store_member(cx, &id, replaced.as_ref(), profile)?;
        let group = self.id.clone();
        self.admitted(&id).renew(cx, &group);

        self.note_viewer(&id, subject);
        self.refresh_targets(cx)?;
        let has_moved = self.reconcile(cx, &id, owned.as_ref())?;
        let is_behind = self.has_deferred_changes && self.target_epoch != self.epoch.number;
        let is_busy = is_behind || self.assigning.or(self.matching).is_some();
        let member = self.admitted(&id);
        match member.current.progress {
            Progress::Revoking if has_moved => member.start_rebalance_timer(cx),
            Progress::Revoking => {}
            _ => member.must_act_by = None,
        }

        let mut interval_ms = cx.config.timing(cx.image.group_overrides.get(&*group).map(Arc::as_ref)).heartbeat_ms;
        if member.current.progress == Progress::Waiting || is_busy {
            interval_ms = interval_ms.min(EAGER_INTERVAL_MS);
        }
        // A client sends every field after an error, when it may have missed an answer.
        let is_full = request.rebalance_timeout_ms >= 0 && owned.is_some();
        let tells = has_moved || is_full || request.member_epoch != member.current.epoch;
        let response = ConsumerGroupHeartbeatResponse::default()
            .with_member_id(Some(text(&id)))
            .with_member_epoch(member.current.epoch)
            .with_heartbeat_interval_ms(interval_ms)
            .with_assignment(tells.then(|| assignment(member)));
        Ok(Response::ConsumerHeartbeat(Box::new(response)))
    }

    /// The member's id, and that of the static member whose place it takes.
    fn identify(
        &self,
        cx: &mut Context,
        request: &Heartbeat,
        owned: Option<&BTreeSet<PartitionId>>,
    ) -> Result<(Name, Option<Name>), Denial> {
        let (claimed, instance) = (request.member_id.as_str(), request.instance_id.as_deref());
        if request.member_epoch == JOIN {
            let id =
                if claimed.is_empty() { Id::generate(|| cx.random.u64(..)).to_string().into() } else { claimed.into() };
            let Some(holder) = instance.and_then(|instance| self.instances.get(instance)) else {
                return Ok((id, None));
            };
            let Member { current, profile, .. } = &self.members[holder];
            if *holder != id && current.epoch != STEP_OUT && profile.classic.is_none() {
                return Err(Denial::new(ErrorCode::UnreleasedInstanceId, "A live member holds this instance id."));
            }
            return Ok((id, Some(holder.clone())));
        }
        let (id, Member { current, profile, .. }) = self.member(claimed, instance)?;
        let missed_answer = request.member_epoch == current.previous_epoch
            && owned.is_some_and(|owned| owned.iter().all(|partition| current.assigned.contains_key(partition)));
        if profile.classic.is_some() || (request.member_epoch != current.epoch && !missed_answer) {
            let message = "The member's epoch is not the group's. It must give up its partitions and join again.";
            return Err(Denial::new(ErrorCode::FencedMemberEpoch, message));
        }
        Ok((id.clone(), None))
    }

    fn depart(&mut self, cx: &mut Context, request: &Heartbeat) -> Answer {
        let (id, member) = self.member(&request.member_id, request.instance_id.as_deref())?;
        let id = id.clone();
        match request.member_epoch {
            LEAVE => self.remove(cx, &id, "left"),
            _ => {
                self.write_anyway(cx, vec![Record::Current(id.clone(), Some(restarted(&member.current, STEP_OUT)))]);
                self.admitted(&id).must_act_by = None;
            }
        }
        let response = ConsumerGroupHeartbeatResponse::default().with_member_id(Some(text(&id)));
        Ok(Response::ConsumerHeartbeat(Box::new(response.with_member_epoch(request.member_epoch))))
    }
}

/// A null field has not changed.
fn updated(old: Profile, request: &Heartbeat, client: &Client) -> Profile {
    let or_old = |new: Option<&str>, old: Option<Name>| new.map(Name::from).or(old);
    let names = request.subscribed_topic_names.as_ref();
    Profile {
        instance: or_old(request.instance_id.as_deref(), old.instance),
        rack: or_old(request.rack_id.as_deref(), old.rack),
        client: client.clone(),
        topics: names.map_or(old.topics, |names| Arc::new(names.iter().map(|name| name.as_str().into()).collect())),
        pattern: or_old(request.subscribed_topic_regex.as_deref(), old.pattern).filter(|pattern| !pattern.is_empty()),
        rebalance_timeout_ms: match request.rebalance_timeout_ms {
            ..0 => old.rebalance_timeout_ms,
            given => given,
        },
        assignor: or_old(request.server_assignor.as_deref(), old.assignor),
        classic: None,
    }
}

fn assignment(member: &Member) -> Assignment {
    let topics = by_topic(member.current.assigned.keys()).into_iter();
    let topics =
        topics.map(|(topic, indexes)| TopicPartitions::default().with_topic_id(topic.0).with_partitions(indexes));
    Assignment::default().with_topic_partitions(topics.collect())
}
