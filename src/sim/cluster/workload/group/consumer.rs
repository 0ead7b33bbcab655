//! A member in the consumer protocol (KIP-848).

use std::collections::BTreeSet;

use kafka_protocol::messages::ConsumerGroupHeartbeatRequest;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;

use super::{GROUP, Member, TIMEOUT_MS, group_id};
use crate::types::{ErrorCode, Id, PartitionId};

const LEAVE: i32 = -1;
/// A static member keeps its place for its next process.
const LEAVE_FOR_A_WHILE: i32 = -2;

impl Member {
    /// Joins if it must.
    pub(super) async fn consumer_heartbeat(&mut self) -> Result<(), ErrorCode> {
        let (cluster, node) = (self.load.cluster.clone(), self.find_coordinator().await?);
        let mut request = self.heartbeat_in(self.epoch);
        if !std::mem::take(&mut self.has_reported) {
            let owned = self
                .owned
                .keys()
                .map(|id| TopicPartitions::default().with_topic_id(id.topic.0).with_partitions(vec![id.index]));
            request.topic_partitions = Some(owned.collect());
            (request.rebalance_timeout_ms, request.subscribed_topic_names) =
                (TIMEOUT_MS, Some(self.group.topics.clone()));
        }
        let was_in_doubt = cluster.is_deposed_below_minimum_isr(node, GROUP);
        let answer = match self.ask(request, |answer| answer.error_code).await {
            Ok(answer) => answer,
            Err(code @ (ErrorCode::UnknownMemberId | ErrorCode::FencedMemberEpoch)) => {
                // A member with a wrong epoch is still a member, and may commit what it has had all along.
                let is_in_doubt = was_in_doubt || cluster.is_deposed_below_minimum_isr(node, GROUP);
                self.is_removed = code == ErrorCode::UnknownMemberId && !is_in_doubt && !self.has_stray_join;
                _ = self.commit().await;
                self.disown();
                return Err(code);
            }
            Err(code) => {
                self.has_stray_join |= self.epoch == 0 && code == ErrorCode::NetworkException;
                return Err(code);
            }
        };
        let held = BTreeSet::from_iter(self.owned.keys().copied());
        let assigned = answer.assignment.map_or(held.clone(), |assignment| {
            let topics = assignment.topic_partitions.into_iter();
            let ids = topics.flat_map(|it| {
                it.partitions.into_iter().map(move |index| PartitionId { topic: Id(it.topic_id), index })
            });
            ids.collect()
        });
        if !held.is_subset(&assigned) {
            // As a listener does before it lets partitions go, and perhaps too slowly.
            self.group.ownership.borrow_mut().note_unsteady(self.number);
            let is_slow = !self.load.is_finishing.get() && cluster.one_in(4);
            cluster.world.sleep(cluster.some_ms(if is_slow { 200..1500 } else { 0..5 })).await;
            self.epoch = answer.member_epoch;
            _ = self.commit().await;
        }
        self.has_reported = held == assigned;
        self.own(answer.member_epoch, assigned);
        Ok(())
    }

    pub(super) async fn consumer_leave(&mut self) -> Result<(), ErrorCode> {
        let epoch = if self.instance.is_some() { LEAVE_FOR_A_WHILE } else { LEAVE };
        self.ask(self.heartbeat_in(epoch), |answer| answer.error_code).await?;
        self.is_removed = !self.has_stray_join;
        Ok(())
    }

    fn heartbeat_in(&self, epoch: i32) -> ConsumerGroupHeartbeatRequest {
        let request = ConsumerGroupHeartbeatRequest::default().with_group_id(group_id()).with_member_epoch(epoch);
        request.with_member_id(self.id.clone()).with_instance_id(self.instance.clone())
    }
}
