//! Hosts the group coordinators, and takes them the offsets and markers of transactions.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use kafka_protocol::messages::OffsetCommitRequest;
use tracing::info;

use super::Shard;
use super::coordinators::{Coordinator, Coordinators, Hosted, Table};
use super::mailbox::{Address, Message, ReplyTo};
use super::transactions::Confirmation;
use crate::coordinator::group::{Answer, Census, Groups, Job, OFFSETS_TOPIC};
use crate::coordinator::load::replay_batch;
use crate::coordinator::{Machine, Producer};
use crate::env::{Env, Priority};
use crate::protocol::marker::Marker;
use crate::types::{ErrorCode, LeaderEpoch, PartitionId};

impl Hosted for Groups {
    const TOPIC: &str = OFFSETS_TOPIC;

    fn table(all: &Coordinators) -> &Table<Self> {
        &all.groups
    }

    fn create<E: Env>(shard: &Shard<E>, _: LeaderEpoch) -> Self {
        Self::new(shard.config.groups.clone(), shard.coordinator_budget(), shard.env.random())
    }

    fn log_load(Census { groups, offsets, .. }: Census, partition: i32, records: usize, ms: u128) {
        info!(partition, groups, offsets, records, ms, "loaded __consumer_offsets");
    }

    fn refusal(code: ErrorCode) -> Answer {
        Err(code.into())
    }

    async fn run<E: Env>(shard: Rc<Shard<E>>, coordinator: Rc<Coordinator<Self>>, job: Job) {
        let finished = shard.env.offload(|| job.run()).await;
        let _ = shard.drive(&coordinator, |machine| machine.finish(finished));
    }
}

/// The commits that are being confirmed, by partition and producer id. Each has its epoch, until a marker voids it.
#[derive(Default)]
pub struct Unconfirmed(RefCell<BTreeMap<(PartitionId, i64), BTreeMap<Address, i16>>>);

impl Unconfirmed {
    /// Says whether it still stood.
    fn withdraw(&self, key: (PartitionId, i64), to: Address) -> bool {
        let mut all = self.0.borrow_mut();
        let Some(commits) = all.get_mut(&key) else { return false };
        let stood = commits.remove(&to).is_some();
        if commits.is_empty() {
            all.remove(&key);
        }
        stood
    }
}

/// For the group coordinator of the confirmation's partition.
pub struct CommitInTransaction(pub OffsetCommitRequest, pub Confirmation);

impl Message for CommitInTransaction {
    type Reply = Answer;

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        shard.commit_in_transaction(self.0, self.1, to);
    }
}

impl<E: Env> Shard<E> {
    fn commit_in_transaction(self: &Rc<Self>, request: OffsetCommitRequest, within: Confirmation, to: ReplyTo<Answer>) {
        let coordinator =
            match self.coordinator(within.partition).and_then(|found| found.check_writable().and(Ok(found))) {
                Ok(coordinator) => coordinator,
                Err(code) => return self.reply(to, Groups::refusal(code)),
            };
        let producer = Producer { id: within.producer_id, epoch: within.producer_epoch };
        let (shard, key) = (self.clone(), (within.partition, producer.id));
        self.unconfirmed.0.borrow_mut().entry(key).or_default().insert(to.address(), producer.epoch);
        self.env.spawn(Priority::Data, async move {
            let confirmed = shard.confirm(within).await;
            // After its marker nothing would ever end it. A retry learns from the coordinator what has happened.
            let stands =
                shard.unconfirmed.withdraw(key, to.address()).then_some(()).ok_or(ErrorCode::CoordinatorLoadInProgress);
            let written = confirmed.and(stands).and_then(|()| {
                shard.drive(&coordinator, |groups| {
                    let answer = shard.write_pending(&coordinator, groups, &request, producer);
                    groups.effects().answers.push((to.into(), answer));
                })
            });
            if let Err(code) = written {
                shard.reply(to, Groups::refusal(code));
            }
        });
    }

    fn write_pending(
        &self,
        coordinator: &Coordinator<Groups>,
        groups: &mut Groups,
        request: &OffsetCommitRequest,
        producer: Producer,
    ) -> Answer {
        let (batch, response) = groups.propose_commit(request, producer)?;
        if let Some(batch) = batch {
            let bytes = batch.bytes.clone();
            self.append_for(coordinator, batch).map_err(|code| match code {
                ErrorCode::InvalidProducerEpoch | ErrorCode::NotCoordinator => code,
                _ => ErrorCode::CoordinatorNotAvailable,
            })?;
            replay_batch(&mut &bytes[..], groups).expect("a machine reads what it has written");
        }
        Ok(response)
    }

    /// For every marker that has just been appended.
    pub(super) fn show_marker(self: &Rc<Self>, id: PartitionId, marker: &Marker) {
        let Some(coordinator) = self.coordinators.groups.borrow().get(&id).cloned() else { return };
        if let Some(commits) = self.unconfirmed.0.borrow_mut().get_mut(&(id, marker.producer_id)) {
            // A marker that raised the epoch to a commit's own has ended the transaction before it.
            commits.retain(|_, &mut epoch| {
                epoch > marker.producer_epoch || (epoch == marker.producer_epoch && marker.is_v2)
            });
        }
        self.replay_marker(&coordinator, marker);
    }
}
