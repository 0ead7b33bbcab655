//! Classic members of a consumer group. Each is led through rebalances of its own, in which it is never the leader,
//! and its epoch is shown to it as the generation.

use std::sync::Arc;

use kafka_protocol::messages::{
    ApiKey, HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
};

use super::{Consumer, Member, check_room};
use crate::coordinator::group::classic::{Joiner, id_required};
use crate::coordinator::group::context::Context;
use crate::coordinator::group::embedded::{PROTOCOL_TYPE, Subscription, encode_assignment, resolve};
use crate::coordinator::group::messages::text;
use crate::coordinator::group::records::{JoinParams, Profile, Progress};
use crate::coordinator::group::{Answer, Name, Response};
use crate::security::acl::Subject;
use crate::types::ErrorCode;

impl JoinParams {
    /// That of the favourite protocol.
    pub fn subscription(&self) -> Option<Subscription<'_>> {
        Subscription::parse(&self.protocols.first()?.1)
    }
}

impl Joiner {
    pub fn to_profile(&self, subscription: &Subscription) -> Profile {
        Profile {
            instance: self.instance.clone(),
            rack: subscription.rack.map(Name::from),
            client: self.client.clone(),
            topics: Arc::new(subscription.topics.iter().map(|&name| name.into()).collect()),
            pattern: None,
            rebalance_timeout_ms: self.rebalance_timeout_ms,
            assignor: None,
            classic: Some(self.params.clone()),
        }
    }
}

impl Consumer {
    pub fn classic_join(
        &mut self,
        cx: &mut Context,
        request: &JoinGroupRequest,
        version: i16,
        joiner: Joiner,
        subject: &Subject,
    ) -> Answer {
        // It could not be stored, and parsing it first would hold up the reactor.
        if joiner.params.protocols.iter().map(|(_, metadata)| metadata.len()).sum::<usize>() > cx.max_batch_bytes {
            return Err(cx.too_large(&self.id).into());
        }
        let claimed = request.member_id.as_str();
        let replaced = match &joiner.instance {
            Some(instance) if claimed.is_empty() => self.instances.get(instance).cloned(),
            Some(instance) => self.member(claimed, Some(instance)).map(|_| None)?,
            None => None,
        };
        let id = if claimed.is_empty() { joiner.new_id(cx) } else { claimed.into() };
        // The group must be able to return to the classic protocol.
        let old = self.members.get(replaced.as_ref().unwrap_or(&id)).and_then(|member| member.profile.classic.as_ref());
        let fits = request.protocol_type.as_str() == PROTOCOL_TYPE && self.supported.allow(old, &joiner.params);
        let subscription = joiner.params.subscription().filter(|_| fits).ok_or(ErrorCode::InconsistentGroupProtocol)?;
        cx.check_visible(subject, ApiKey::JoinGroup, subscription.topics.iter().copied())?;
        if claimed.is_empty() && joiner.needs_invitation(version) {
            return check_room(cx, self.members.len()).map(|()| id_required(&id));
        }

        self.store_member(cx, &id, replaced.as_ref(), joiner.to_profile(&subscription))?;
        let group = self.id.clone();
        let member = self.admitted(&id);
        member.renew(cx, &group);
        member.start_rebalance_timer(cx);
        self.refresh_targets(cx)?;
        self.reconcile(cx, &id, Some(&resolve(&subscription.owned, &cx.image)))?;
        let response = JoinGroupResponse::default()
            .with_member_id(text(&id))
            .with_generation_id(self.members[&id].current.epoch)
            .with_protocol_type(Some(text(PROTOCOL_TYPE)))
            .with_protocol_name(Some(text(&joiner.params.protocols[0].0)));
        Ok(Response::Joined(Box::new(response)))
    }

    fn hear(&mut self, cx: &mut Context, id: &str, instance: Option<&str>, generation: i32) -> Result<(), ErrorCode> {
        let (_, member) = self.member(id, instance)?;
        if member.profile.classic.is_none() {
            return Err(ErrorCode::UnknownMemberId);
        }
        if member.current.epoch != generation {
            return Err(ErrorCode::IllegalGeneration);
        }
        let group = self.id.clone();
        self.admitted(id).renew(cx, &group);
        Ok(())
    }

    pub fn classic_sync(&mut self, cx: &mut Context, request: &SyncGroupRequest) -> Answer {
        let id = request.member_id.as_str();
        self.hear(cx, id, request.group_instance_id.as_deref(), request.generation_id)?;
        let Member { profile, current, .. } = &self.members[id];
        let params = profile.classic.as_ref().expect("it has been heard as a classic member");
        let protocol = params.protocols.first().map(|(name, _)| &**name);
        if request.protocol_type.as_deref().is_some_and(|named| named != PROTOCOL_TYPE)
            || request.protocol_name.as_deref().is_some_and(|named| Some(named) != protocol)
        {
            return Err(ErrorCode::InconsistentGroupProtocol.into());
        }
        // A member that must revoke learns what from this answer, and stays in its epoch until it has.
        if current.epoch != self.target_epoch && current.progress != Progress::Revoking {
            return Err(ErrorCode::RebalanceInProgress.into());
        }
        let version = params.subscription().map_or(0, |subscription| subscription.version);
        let response = SyncGroupResponse::default()
            .with_protocol_type(Some(text(PROTOCOL_TYPE)))
            .with_protocol_name(protocol.map(text))
            .with_assignment(encode_assignment(current.assigned.keys(), version, &cx.image));
        self.admitted(id).must_act_by = None;
        Ok(Response::Synced(Box::new(response)))
    }

    pub fn classic_heartbeat(&mut self, cx: &mut Context, request: &HeartbeatRequest) -> Answer {
        let id = request.member_id.as_str();
        self.hear(cx, id, request.group_instance_id.as_deref(), request.generation_id)?;
        self.refresh_targets(cx)?;
        let member = &self.members[id];
        let must_rejoin = match member.current.progress {
            // It would stop consuming, and could not join.
            _ if cx.is_read_only() => false,
            _ if member.current.epoch != self.target_epoch => true,
            Progress::Stable => false,
            Progress::Revoking => true,
            Progress::Waiting => self.has_news_for(member),
        };
        if !must_rejoin {
            return Ok(Response::Done);
        }
        if member.must_act_by.is_none() {
            self.admitted(id).start_rebalance_timer(cx);
        }
        Err(ErrorCode::RebalanceInProgress.into())
    }
}
