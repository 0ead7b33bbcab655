//! Hosts the group coordinators, and takes them the offsets that transactions commit.

use std::rc::Rc;

use kafka_protocol::messages::OffsetCommitRequest;
use tracing::info;

use super::{Coordinator, Hosted};
use crate::coordinator::group::{Answer, Groups, Job, LoadProgress, OFFSETS_TOPIC};
use crate::coordinator::load::replay_batch;
use crate::coordinator::memory::Budget;
use crate::coordinator::{Machine, Producer};
use crate::env::{Env, Priority};
use crate::shard::mailbox::{Message, ReplyTo};
use crate::shard::{Shard, Verification};
use crate::types::{ErrorCode, LeaderEpoch};

impl Hosted for Groups {
    const TOPIC: &str = OFFSETS_TOPIC;

    fn create<E: Env>(shard: &Shard<E>, budget: &Rc<Budget>, _: LeaderEpoch) -> Self {
        Self::new(shard.config.groups.clone(), budget, shard.env.random())
    }

    fn log_load(LoadProgress { groups, offsets, .. }: LoadProgress, partition: i32, records: usize, ms: u128) {
        info!(partition, groups, offsets, records, ms, "loaded __consumer_offsets");
    }

    fn refusal(code: ErrorCode) -> Answer {
        Err(code.into())
    }

    async fn run<E: Env>(shard: Rc<Shard<E>>, coordinator: Rc<Coordinator<Self>>, job: Job) {
        let finished = shard.env.offload(|| job.run()).await;
        let _ = coordinator.drive(&shard, |machine| machine.finish(finished));
    }
}

/// For the group coordinator of the verification's partition, which writes the offsets once that has passed.
pub struct CommitInTransaction(pub OffsetCommitRequest, pub Verification);

impl Message for CommitInTransaction {
    type Reply = Answer;

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Answer>) {
        let Self(request, within) = self;
        let producer = Producer { id: within.producer_id, epoch: within.producer_epoch };
        let begun = shard.coordinators.get::<Groups>(within.partition).and_then(|coordinator| {
            coordinator.check_writable()?;
            coordinator.drive(shard, |groups| groups.begin_verifying(producer, to.into()))?;
            Ok(coordinator)
        });
        let coordinator = match begun {
            Ok(coordinator) => coordinator,
            Err(code) => return shard.reply(to, Groups::refusal(code)),
        };
        let (env, shard) = (&shard.env, shard.clone());
        env.spawn(Priority::Data, async move {
            let verified = shard.verifier.verify(&shard, within).await;
            let written = coordinator.drive(&shard, |groups| {
                verified.and(groups.end_verifying(producer, to.into()))?;
                let answer = write_pending(&shard, &coordinator, groups, &request, producer);
                groups.effects().answers.push((to.into(), answer));
                Ok(())
            });
            if let Err(code) = verified.and(written.flatten()) {
                shard.reply(to, Groups::refusal(code));
            }
        });
    }
}

fn write_pending<E: Env>(
    shard: &Rc<Shard<E>>,
    coordinator: &Coordinator<Groups>,
    groups: &mut Groups,
    request: &OffsetCommitRequest,
    producer: Producer,
) -> Answer {
    let (batch, response) = groups.propose_commit(request, producer)?;
    if let Some(batch) = batch {
        let bytes = batch.bytes.clone();
        coordinator.append(shard, batch).map_err(|code| match code {
            ErrorCode::InvalidProducerEpoch | ErrorCode::NotCoordinator => code,
            _ => ErrorCode::CoordinatorNotAvailable,
        })?;
        replay_batch(&mut &bytes[..], groups).expect("a machine reads what it has written");
    }
    Ok(response)
}
