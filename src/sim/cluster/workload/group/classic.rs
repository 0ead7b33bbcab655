//! A member in the classic protocol, with an eager assignor: it gives all its partitions up before each join.

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerProtocolSubscription, HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    SyncGroupRequest,
};
use kafka_protocol::protocol::{Encodable, StrBytes};

use super::{Member, TIMEOUT_MS, group_id};
use crate::coordinator::group::embedded::{ClassicAssignment, PROTOCOL_TYPE, encode_assignment, resolve};
use crate::sim::cluster::client::verdict;
use crate::types::ErrorCode;

impl Member {
    /// Joins if it must.
    pub(super) async fn classic_heartbeat(&mut self) -> Result<(), ErrorCode> {
        use ErrorCode::*;
        if self.epoch > 0 {
            let request = HeartbeatRequest::default().with_group_id(group_id()).with_generation_id(self.epoch);
            let request = request.with_member_id(self.id.clone()).with_group_instance_id(self.instance.clone());
            match self.ask(request, |answer| answer.error_code).await {
                // Only after the first should the commit be accepted.
                Err(RebalanceInProgress | IllegalGeneration | UnknownMemberId) => _ = self.commit().await,
                outcome => return outcome.map(drop),
            }
            self.disown();
        }
        loop {
            match self.join().await {
                Err(MemberIdRequired | RebalanceInProgress) => {}
                Err(UnknownMemberId) if !self.id.is_empty() => self.id = StrBytes::default(),
                outcome => return outcome,
            }
            self.load.pause(1..20).await;
        }
    }

    async fn join(&mut self) -> Result<(), ErrorCode> {
        let protocol = JoinGroupRequestProtocol::default().with_name("roundrobin".into());
        let request = JoinGroupRequest::default()
            .with_group_id(group_id())
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_session_timeout_ms(TIMEOUT_MS)
            .with_rebalance_timeout_ms(TIMEOUT_MS)
            .with_protocol_type(PROTOCOL_TYPE.into())
            .with_protocols(vec![protocol.with_metadata(self.subscription())]);
        // The refusal that asks for an id also gives one.
        let code = |it: &JoinGroupResponse| {
            if it.error_code == ErrorCode::MemberIdRequired.code() { 0 } else { it.error_code }
        };
        let joined = self.ask(request, code).await?;
        self.id = joined.member_id.clone();
        verdict(joined.error_code)?;

        let request = SyncGroupRequest::default()
            .with_group_id(group_id())
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_generation_id(joined.generation_id)
            .with_protocol_type(joined.protocol_type.clone())
            .with_protocol_name(joined.protocol_name.clone())
            .with_assignments(self.assign(&joined));
        let synced = self.ask(request, |answer| answer.error_code).await?;
        let assigned = ClassicAssignment::parse(&synced.assignment).expect("an assignment is malformed").partitions;
        self.own(joined.generation_id, resolve(&assigned, &self.load.cluster.audit.image()));
        self.group.generation.update(|generation| generation.max(self.epoch));
        Ok(())
    }

    fn subscription(&self) -> Bytes {
        let (version, mut bytes) = (0, Vec::new());
        bytes.put_i16(version);
        let topics = self.group.topics.iter().map(|name| name.0.clone()).collect();
        ConsumerProtocolSubscription::default().with_topics(topics).encode(&mut bytes, version).unwrap();
        bytes.into()
    }

    /// Only the leader is told the members. It deals from a new place in each generation, so that partitions move.
    fn assign(&self, joined: &JoinGroupResponse) -> Vec<SyncGroupRequestAssignment> {
        let (count, image) = (joined.members.len(), self.load.cluster.audit.image());
        let members = joined.members.iter().zip(joined.generation_id as usize..).filter(|_| !joined.skip_assignment);
        let assignments = members.map(|(member, place)| {
            let dealt = encode_assignment(self.group.partitions.iter().skip(place % count).step_by(count), 0, &image);
            SyncGroupRequestAssignment::default().with_member_id(member.member_id.clone()).with_assignment(dealt)
        });
        assignments.collect()
    }

    pub(super) async fn classic_leave(&mut self) -> Result<(), ErrorCode> {
        let member = MemberIdentity::default().with_member_id(self.id.clone());
        let request = LeaveGroupRequest::default().with_group_id(group_id()).with_members(vec![member]);
        verdict(self.ask(request, |answer| answer.error_code).await?.members[0].error_code)
    }
}
