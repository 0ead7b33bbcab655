//! What an answer must wait for, and what groups answer while their partition has too few replicas to commit.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::context::Change;
use super::records::Record;
use super::state::Group;
use super::{Answer, Denial, Groups, Name, Request, Response};
use crate::coordinator::{Replicas, Waiter};
use crate::types::ErrorCode;

pub const READ_ONLY: Denial = Denial::new(
    ErrorCode::CoordinatorNotAvailable,
    "The group's partition of __consumer_offsets has too few replicas that take writes.",
);

impl Groups {
    pub(super) fn answer(&mut self, request: &Request, waiter: Waiter, answer: Answer) {
        let answer = match answer {
            Err(denial) => Err(self.confirm_denial(denial)),
            // A consumer starts from these. Tools that only look need not cost a write.
            Ok(_) if matches!(request, Request::FetchOffsets { require_stable: true, .. }) => {
                self.confirm_lead();
                answer
            }
            Ok(_) => answer,
        };
        let is_prompt = self.cx.effects.batches.is_empty() && tells_nothing_new(request, &answer)
            || self.cx.is_read_only() && self.has_committed_answer(request, &answer);
        let effects = &mut self.cx.effects;
        if is_prompt { &mut effects.prompt_answers } else { &mut effects.answers }.push((waiter, answer));
    }

    /// A coordinator that has been replaced does not know the members and epochs of its successor.
    pub(super) fn confirm_denial(&mut self, denial: Denial) -> Denial {
        use ErrorCode::*;
        match denial.code {
            // These end a client, while after the others it joins again.
            FencedInstanceId | UnreleasedInstanceId if self.cx.is_read_only() => return READ_ONLY,
            FencedInstanceId | UnreleasedInstanceId | UnknownMemberId | IllegalGeneration | FencedMemberEpoch
            | StaleMemberEpoch => self.confirm_lead(),
            _ => {}
        }
        denial
    }

    /// Only the true leader can commit a record. This one removes the members of a group that can have none.
    fn confirm_lead(&mut self) {
        if self.cx.replicas == Replicas::Enough && self.cx.effects.batches.is_empty() {
            self.cx.write_unlisted("", &[Record::Classic(None)]);
        }
    }

    /// Serves the request from the offsets as they were last committed.
    pub(super) fn serve_read_only(&mut self, request: &Request, waiter: Waiter) -> Result<Option<Response>, Denial> {
        use Request::*;
        match request {
            Join { .. } | Sync(_) | Leave(_) | Commit { .. } | DeleteOffsets(_) | Delete(_) => Err(READ_ONLY),
            Heartbeat(_) | ConsumerHeartbeat { .. } => self.serve(request, waiter),
            FetchOffsets { .. } | Describe(_) | DescribeConsumer(_) | List(..) | Positions(_) => {
                let is_asked = |(id, _): &(&Name, &mut Change)| request.is_about(id);
                self.cx.uncommitted.changes_mut().rev().filter(is_asked).for_each(|it| swap(&mut self.groups, it));
                let outcome = self.serve(request, waiter);
                self.cx.uncommitted.changes_mut().filter(is_asked).for_each(|it| swap(&mut self.groups, it));
                outcome
            }
        }
    }

    /// Offsets can be shown as they were, but members and transactions cannot.
    fn has_committed_answer(&self, request: &Request, answer: &Answer) -> bool {
        let shows_only_offsets = matches!(answer, Ok(Response::Offsets(_) | Response::Positions(..)));
        let mut changes = self.cx.uncommitted.changes().filter(|(id, _)| request.is_about(id));
        self.cx.uncommitted.lists_all()
            && changes.all(|(_, change)| match change {
                Change::Offset { .. } => true,
                Change::Members => shows_only_offsets,
                Change::Transaction => !matches!(request, Request::FetchOffsets { require_stable: true, .. }),
            })
    }
}

/// Takes a change back, or makes it again.
fn swap(groups: &mut BTreeMap<Name, Group>, (id, change): (&Name, &mut Change)) {
    let Change::Offset { topic, index, other } = change else { return };
    let group = groups.entry(id.clone()).or_insert_with(|| Group::new(id.clone()));
    *other = group.offsets.set(topic, *index, other.take());
    if group.is_vacant() {
        groups.remove(id);
    }
}

/// A member that is told to carry on as it is learns nothing that a crash could undo.
fn tells_nothing_new(request: &Request, answer: &Answer) -> bool {
    match (request, answer) {
        (Request::Heartbeat(_), Ok(_)) => true,
        (Request::ConsumerHeartbeat { request, .. }, Ok(Response::ConsumerHeartbeat(response))) => {
            request.member_epoch > 0
                && response.member_epoch == request.member_epoch
                && keeps_its_partitions(request, response)
        }
        _ => false,
    }
}

fn keeps_its_partitions(request: &ConsumerGroupHeartbeatRequest, response: &ConsumerGroupHeartbeatResponse) -> bool {
    let Some(assignment) = &response.assignment else { return true };
    let told =
        assignment.topic_partitions.iter().flat_map(|it| it.partitions.iter().map(|&index| (it.topic_id, index)));
    request.topic_partitions.as_ref().is_some_and(|owned| {
        let owned = owned.iter().flat_map(|it| it.partitions.iter().map(|&index| (it.topic_id, index)));
        BTreeSet::from_iter(owned).into_iter().eq(told)
    })
}
