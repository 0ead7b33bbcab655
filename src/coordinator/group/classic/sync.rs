//! SyncGroup: the leader's assignment is stored, and then handed out.

use std::collections::HashMap;

use bytes::Bytes;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use tracing::info;

use super::{Classic, Phase};
use crate::coordinator::Waiter;
use crate::coordinator::group::context::Context;
use crate::coordinator::group::messages::text;
use crate::coordinator::group::records::Record;
use crate::coordinator::group::{Denial, Response};
use crate::coordinator::memory::{Growth, allocated};
use crate::types::ErrorCode;

impl Classic {
    pub fn sync(
        &mut self,
        cx: &mut Context,
        request: &SyncGroupRequest,
        waiter: Waiter,
    ) -> Result<Option<Response>, Denial> {
        let id = request.member_id.as_str();
        self.hear(cx, id, request.group_instance_id.as_deref(), request.generation_id)?;
        if request.protocol_type.as_deref().is_some_and(|named| *named != *self.protocol_type)
            || request.protocol_name.as_deref().is_some_and(|named| Some(named) != self.protocol.as_deref())
        {
            return Err(ErrorCode::InconsistentGroupProtocol.into());
        }
        let member = self.members.get_mut(id).expect("it has just been heard");
        member.owes_sync = false;
        match self.phase {
            Phase::Empty | Phase::Preparing { .. } => Err(ErrorCode::RebalanceInProgress.into()),
            Phase::Stable => {
                let assignment = member.assignment.clone();
                Ok(Some(Response::Synced(Box::new(self.synced().with_assignment(assignment)))))
            }
            Phase::Completing => {
                member.dismiss(cx, ErrorCode::RebalanceInProgress);
                member.syncing = Some(waiter);
                if self.leader.as_deref() == Some(id) {
                    self.assign(cx, request);
                }
                Ok(None)
            }
        }
    }

    fn assign(&mut self, cx: &mut Context, request: &SyncGroupRequest) {
        let assignments: HashMap<_, _> =
            request.assignments.iter().map(|s| (s.member_id.as_str(), &s.assignment)).collect();
        let mut stored = self.to_stored();
        stored.changed_ms = cx.wall_ms;
        let (mut freed, mut taken) = (0, 0);
        for member in &mut stored.members {
            freed += allocated(member.assignment.len());
            member.assignment = assignments.get(&*member.id).map_or_else(Bytes::new, |&assignment| assignment.clone());
            taken += allocated(member.assignment.len());
        }
        let fits = cx.check_memory(&self.id, Growth::Active, taken.saturating_sub(freed)).map_err(Denial::from);
        if let Err(denial) = fits.and_then(|()| Ok(cx.write(&self.id, &[Record::Classic(Some(stored))])?)) {
            self.dismiss_waiters(cx, denial.code);
            self.members.values_mut().for_each(|member| member.renew(cx));
            return self.start_rebalance(cx, "its assignment is too large to store");
        }
        (self.is_stored, self.member_bytes) = (true, self.member_bytes + taken - freed);
        self.enter(cx, Phase::Stable);
        info!(group = ?self.id, generation = self.generation, members = self.members.len(), "rebalanced");
        let synced = self.synced();
        for (id, member) in &mut self.members {
            member.assignment =
                assignments.get(&**id).map_or_else(Bytes::new, |assignment| Bytes::copy_from_slice(assignment));
            if let Some(waiter) = member.syncing.take() {
                member.renew(cx);
                let response = synced.clone().with_assignment(member.assignment.clone());
                cx.answer(waiter, Ok(Response::Synced(Box::new(response))));
            }
        }
    }

    fn synced(&self) -> SyncGroupResponse {
        SyncGroupResponse::default()
            .with_protocol_type(Some(text(&self.protocol_type)))
            .with_protocol_name(self.protocol.as_deref().map(text))
    }
}
