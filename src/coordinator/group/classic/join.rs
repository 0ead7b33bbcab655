//! JoinGroup: who is admitted, and whether that starts a rebalance.

use bytes::Bytes;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use super::{Classic, Phase};
use crate::coordinator::Waiter;
use crate::coordinator::batches::TooLarge;
use crate::coordinator::group::context::Context;
use crate::coordinator::group::messages::text;
use crate::coordinator::group::records::{JoinParams, Record};
use crate::coordinator::group::{Client, Denial, MAX_MEMBERS, MAX_PROTOCOLS, Name, Response, weights};
use crate::coordinator::memory::{Full, Growth, allocated_name};
use crate::types::ErrorCode;

const KNOWN_ID_FROM: i16 = 4;
const SKIP_ASSIGNMENT_FROM: i16 = 9;
/// Members offer several protocols and only one is stored, so a group may hold this many batches' worth.
const BATCHES_OF_OFFERS: usize = 8;

/// A checked copy of what a JoinGroup says about its member.
#[derive(Default)]
pub struct Joiner {
    pub instance: Option<Name>,
    pub client: Client,
    pub rebalance_timeout_ms: i32,
    pub params: JoinParams,
}

impl Joiner {
    pub fn new(cx: &Context, request: &JoinGroupRequest, client: &Client) -> Result<Self, Denial> {
        let JoinGroupRequest { session_timeout_ms, rebalance_timeout_ms, ref protocols, .. } = *request;
        if !cx.config.classic_session_timeout_ms.contains(&session_timeout_ms) {
            return Err(ErrorCode::InvalidSessionTimeout.into());
        }
        if request.protocol_type.is_empty() || !(1..=MAX_PROTOCOLS).contains(&protocols.len()) {
            return Err(ErrorCode::InconsistentGroupProtocol.into());
        }
        let protocols = protocols.iter().map(|p| (p.name.as_str().into(), Bytes::copy_from_slice(&p.metadata)));
        Ok(Self {
            instance: request.group_instance_id.as_deref().map(Name::from),
            client: client.clone(),
            // Version 0 has one timeout for both.
            rebalance_timeout_ms: if rebalance_timeout_ms < 0 { session_timeout_ms } else { rebalance_timeout_ms },
            params: JoinParams { session_timeout_ms, protocols: protocols.collect() },
        })
    }

    /// Whether a new member must come back with its id, so that a client that keeps retrying leaves no ghosts.
    pub fn needs_invitation(&self, version: i16) -> bool {
        self.instance.is_none() && version >= KNOWN_ID_FROM
    }

    pub fn new_id(&self, cx: &mut Context) -> Name {
        cx.new_member_id(self.instance.as_ref().unwrap_or(&self.client.id))
    }
}

pub fn id_required(id: &str) -> Response {
    let response = JoinGroupResponse::default().with_error_code(ErrorCode::MemberIdRequired.code());
    Response::Joined(Box::new(response.with_member_id(text(id))))
}

/// Of the protocols that all support, the one that most like best.
pub fn common_protocol<'a>(members: impl Iterator<Item = &'a JoinParams> + Clone) -> Option<Name> {
    let offered = members.clone().next()?.protocols.iter().map(|(name, _)| name);
    let shared = offered.filter(|name| members.clone().all(|params| params.metadata(name).is_some()));
    let mut votes: Vec<(&Name, usize)> = shared.map(|name| (name, 0)).collect();
    for params in members {
        let favourite = params.protocols.iter().find_map(|(name, _)| votes.iter().position(|vote| vote.0 == name))?;
        votes[favourite].1 += 1;
    }
    votes.into_iter().rev().max_by_key(|&(_, count)| count).map(|(name, _)| name.clone())
}

impl Classic {
    pub fn join(
        &mut self,
        cx: &mut Context,
        request: &JoinGroupRequest,
        version: i16,
        joiner: Joiner,
        waiter: Waiter,
    ) -> Result<Option<Response>, Denial> {
        let claimed = request.member_id.as_str();
        let known = match &joiner.instance {
            Some(instance) if claimed.is_empty() => self.instances.get(instance).cloned(),
            None if claimed.is_empty() || self.invited.contains_key(claimed) => None,
            instance => self.member(claimed, instance.as_deref()).map(|_| Some(claimed.into()))?,
        };
        self.check_protocols(known.as_ref(), &request.protocol_type, &joiner.params)?;
        self.check_metadata_size(cx, known.as_ref(), &joiner.params)?;
        self.check_room(cx, known.as_ref())?;
        self.check_memory(cx, known.as_ref(), &joiner, &request.protocol_type)?;

        let id = match known {
            Some(old) if claimed.is_empty() => {
                let id = self.replace(cx, &old, joiner);
                if let Some(response) = self.take_over(cx, &old, &id, version) {
                    return Ok(Some(response));
                }
                id
            }
            Some(id) => {
                if !self.update(cx, &id, joiner) {
                    return Ok(Some(Response::Joined(self.joined(&id))));
                }
                id
            }
            None if claimed.is_empty() && joiner.needs_invitation(version) => {
                return self.invite(cx, &joiner).map(Some);
            }
            None => {
                let id = self.invited.remove_entry(claimed).map_or_else(|| joiner.new_id(cx), |(id, _)| id);
                self.protocol_type = request.protocol_type.as_str().into();
                self.insert(id.clone(), joiner, Bytes::new());
                self.gather_longer(cx);
                id
            }
        };
        self.start_rebalance(cx, "a member joined");
        let member = self.members.get_mut(&id).expect("it has just been admitted");
        member.dismiss(cx, ErrorCode::RebalanceInProgress);
        member.joining = Some(waiter);
        self.complete_join_if_ready(cx);
        Ok(None)
    }

    pub(super) fn favourite_protocol(&self) -> Option<Name> {
        common_protocol(self.members.values().map(|member| &member.joiner.params))
    }

    fn params_of(&self, id: Option<&Name>) -> Option<&JoinParams> {
        self.members.get(id?).map(|member| &member.joiner.params)
    }

    /// Keeps it true that some protocol suits every member.
    fn check_protocols(&self, known: Option<&Name>, protocol_type: &str, params: &JoinParams) -> Result<(), ErrorCode> {
        let fits = *self.protocol_type == *protocol_type && self.supported.allow(self.params_of(known), params);
        if fits || self.members.is_empty() { Ok(()) } else { Err(ErrorCode::InconsistentGroupProtocol) }
    }

    /// Bounds the group's memory, and the answer to its leader.
    fn check_metadata_size(&self, cx: &mut Context, known: Option<&Name>, params: &JoinParams) -> Result<(), TooLarge> {
        let bytes = self.supported.bytes_with(self.params_of(known), params);
        if bytes / BATCHES_OF_OFFERS <= cx.max_batch_bytes { Ok(()) } else { Err(cx.too_large(&self.id)) }
    }

    fn check_memory(
        &self,
        cx: &Context,
        known: Option<&Name>,
        joiner: &Joiner,
        protocol_type: &str,
    ) -> Result<(), Full> {
        let freed = known.and_then(|id| self.members.get(id)).map_or(0, |it| weights::of_classic_member(&it.joiner));
        let mut bytes = weights::of_classic_member(joiner);
        if self.members.is_empty() {
            bytes += weights::FIRST_MEMBER + allocated_name(protocol_type);
        }
        cx.check_memory(&self.id, Growth::Active, bytes.saturating_sub(freed))
    }

    fn check_room(&mut self, cx: &mut Context, known: Option<&Name>) -> Result<(), ErrorCode> {
        let most = cx.config.classic_max_size.min(MAX_MEMBERS);
        match known {
            None if self.members.len() < most => return Ok(()),
            None => {}
            Some(_) if self.members.len() <= most => return Ok(()),
            // The limit was lowered. Those who rejoin first stay.
            Some(id) => {
                let rejoined = self.members.iter().filter(|(other, member)| *other != id && member.joining.is_some());
                if rejoined.count() < most {
                    return Ok(());
                }
                self.remove(cx, id, ErrorCode::GroupMaxSizeReached);
                self.complete_join_if_ready(cx);
            }
        }
        Err(ErrorCode::GroupMaxSizeReached)
    }

    fn invite(&mut self, cx: &mut Context, joiner: &Joiner) -> Result<Response, Denial> {
        if self.invited.len() >= MAX_MEMBERS {
            return Err(ErrorCode::GroupMaxSizeReached.into());
        }
        let id = joiner.new_id(cx);
        self.invited.insert(id.clone(), cx.deadline(joiner.params.session_timeout_ms));
        Ok(id_required(&id))
    }

    /// Says whether the member must wait for a rebalance. If not, it has only lost the answer to its last join.
    fn update(&mut self, cx: &mut Context, id: &Name, joiner: Joiner) -> bool {
        let member = self.members.get_mut(id).expect("it has just been found");
        let has_changed = member.joiner.params.protocols != joiner.params.protocols;
        self.member_bytes -= member.bytes();
        self.supported.replace(Some(&member.joiner.params), Some(&joiner.params));
        (member.joiner.params, member.joiner.rebalance_timeout_ms) = (joiner.params, joiner.rebalance_timeout_ms);
        self.member_bytes += member.bytes();
        member.renew(cx);
        match self.phase {
            Phase::Completing => has_changed,
            // This is how a leader says that topics have changed.
            Phase::Stable => has_changed || self.leader.as_ref() == Some(id),
            Phase::Empty | Phase::Preparing { .. } => true,
        }
    }

    /// Gives a static member's place to its new incarnation, and fences the old.
    fn replace(&mut self, cx: &mut Context, old: &Name, joiner: Joiner) -> Name {
        let id = joiner.new_id(cx);
        let member = self.remove(cx, old, ErrorCode::FencedInstanceId).expect("every instance has a member");
        self.insert(id.clone(), joiner, member.assignment);
        self.members.get_mut(&id).expect("it has just been inserted").renew(cx);
        if self.leader.as_ref() == Some(old) {
            self.leader = Some(id.clone());
        }
        id
    }

    /// The answer to a new incarnation, if the group can go on without a rebalance.
    fn take_over(&mut self, cx: &mut Context, old: &str, id: &Name, version: i16) -> Option<Response> {
        if self.phase != Phase::Stable || self.favourite_protocol() != self.protocol {
            return None;
        }
        cx.write(&self.id, &[Record::Classic(Some(self.to_stored()))]).ok()?;
        let mut response = self.joined(id);
        // A leader must not assign now: a stable group would never pass its work on.
        match self.leader.as_ref() == Some(id) {
            true if version >= SKIP_ASSIGNMENT_FROM => response.skip_assignment = true,
            true => (response.leader, response.members) = (text(old), Vec::new()),
            false => {}
        }
        Some(Response::Joined(response))
    }

    pub(super) fn joined(&self, id: &Name) -> Box<JoinGroupResponse> {
        let mut response = JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(Some(text(&self.protocol_type)))
            .with_protocol_name(self.protocol.as_deref().map(text))
            .with_leader(text(self.leader.as_deref().unwrap_or_default()))
            .with_member_id(text(id));
        if self.leader.as_ref() == Some(id) {
            response.members.extend(self.members.iter().map(|(id, member)| {
                JoinGroupResponseMember::default()
                    .with_member_id(text(id))
                    .with_group_instance_id(member.joiner.instance.as_deref().map(text))
                    .with_metadata(self.metadata_of(member))
            }));
        }
        Box::new(response)
    }
}
