//! Takes a marker or a confirmation to the leader of a partition, on this node or another.

use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Either, ready};

use crate::coordinator::Name;
use crate::coordinator::transaction::{self, Enlist, Response, Transactions};
use crate::env::{Backoff, Env};
use crate::protocol::marker::Marker;
use crate::shard::{Coordinate, Mark, Shard};
use crate::types::codec::{stored_fields, stored_variants};
use crate::types::{ErrorCode, LeaderEpoch, PartitionId};

pub enum Task {
    Mark(Marker),
    Enlist(Name, Enlist),
}
stored_variants!(Task { 1 => Mark(marker), 2 => Enlist(id, enlist) });

pub struct Errand {
    pub partition: PartitionId,
    /// A marker that was held up on its way, while leadership left and came back, must not end a later transaction.
    pub leader_epoch: LeaderEpoch,
    pub task: Task,
}
stored_fields!(Errand { partition, leader_epoch, task });

/// For an enlistment, one result for each of its partitions.
pub type Verdict = Result<Vec<Result<(), ErrorCode>>, ErrorCode>;

pub fn retry_pause(failures: u32) -> Duration {
    Backoff::from_millis(2, 200).after(failures)
}

impl<E: Env> Shard<E> {
    /// Sends it now, once. What one shard sends to one partition arrives in order, or not at all.
    pub(super) fn send_errand(
        self: &Rc<Self>,
        partition: PartitionId,
        task: Task,
    ) -> impl Future<Output = Verdict> + use<E> {
        let found = self.cluster().partition(partition).map(|state| (state.leader, state.leader_epoch));
        let refuse = |code| Either::Left(ready(Err(code)));
        let Some((leader, leader_epoch)) = found else { return refuse(ErrorCode::UnknownTopicOrPartition) };
        let errand = Errand { partition, leader_epoch, task };
        match leader {
            None => refuse(ErrorCode::LeaderNotAvailable),
            Some(node) if node == self.config.node_id => Either::Right(Either::Left(self.run_errand(errand))),
            Some(node) => Either::Right(Either::Right(self.forward(node, errand))),
        }
    }

    pub(super) fn is_led_in(&self, partition: PartitionId, epoch: LeaderEpoch) -> bool {
        self.cluster().partition(partition).is_some_and(|state| state.leader_epoch == epoch)
    }

    pub(super) fn run_errand(self: &Rc<Self>, errand: Errand) -> impl Future<Output = Verdict> + use<E> {
        let Errand { partition, leader_epoch, task } = errand;
        let route = self.view().route(partition).ok().filter(|_| self.is_led_in(partition, leader_epoch));
        let verdict = route.map(|route| match task {
            Task::Mark(marker) => {
                let reply = self.ask(route.shard, Mark(partition, marker));
                Either::Left(reply.map(|reply| reply.or_timed_out().map(|_| Vec::new())))
            }
            Task::Enlist(id, enlist) => {
                let request = Coordinate::<Transactions>(partition, transaction::Request::Enlist(id, enlist));
                Either::Right(self.ask(route.shard, request).map(|answer| match answer? {
                    Response::Enlisted(results) => Ok(results),
                    _ => Err(ErrorCode::UnknownServerError),
                }))
            }
        });
        async { verdict.ok_or(ErrorCode::NotLeaderOrFollower)?.await }
    }
}
