//! Runs the controller on the first shard, and brings every shard up to date with what it commits.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;
use tracing::{error, info};

use super::mailbox::ReplyTo;
use super::messages::{Reply, Request};
use super::{Shard, View};
use crate::controller::quorum::Quorum;
use crate::controller::{self, Command, Outcome, Rejection};
use crate::env::{Env, Signal};
use crate::metadata::{Image, Record};
use crate::types::{ErrorCode, ShardId};

pub const CONTROLLER_SHARD: ShardId = ShardId(0);
const COMMANDS_PER_COMMIT: usize = 256;

#[derive(Default)]
pub struct Control {
    waiting: RefCell<VecDeque<(Box<Command>, ReplyTo)>>,
    arrived: Signal,
}

impl Control {
    pub fn queue(&self, command: Box<Command>, to: ReplyTo) {
        self.waiting.borrow_mut().push_back((command, to));
        self.arrived.notify();
    }
}

impl<E: Env> Shard<E> {
    /// Sends the command now. When the future ends, every shard shows its effect.
    pub fn command(self: &Rc<Self>, command: Command) -> impl Future<Output = Result<Outcome, Rejection>> + use<E> {
        let ticket = self.ask(CONTROLLER_SHARD, Request::Command(Box::new(command)));
        async {
            let Reply::Outcome(outcome) = ticket.await else { unreachable!("a command gets an outcome") };
            outcome
        }
    }

    pub async fn control_forever(self: Rc<Self>, quorum: Quorum<E>) {
        let mut quorum = Ok(quorum);
        loop {
            self.control.arrived.until(|| !self.control.waiting.borrow().is_empty()).await;
            let commands: Vec<_> = {
                let mut waiting = self.control.waiting.borrow_mut();
                let count = waiting.len().min(COMMANDS_PER_COMMIT);
                waiting.drain(..count).collect()
            };
            let (commands, askers): (Vec<_>, Vec<_>) = commands.into_iter().unzip();
            let mut outcomes = Vec::new();
            if let Ok(working) = &mut quorum {
                let records = self.decide(working.image().clone(), commands, &mut outcomes);
                match working.commit(&records).await {
                    Ok(()) => self.publish(working.image().clone(), &records).await,
                    Err(cause) => {
                        error!("topics cannot be changed until a restart: {cause}");
                        quorum =
                            Err(Rejection::new(ErrorCode::KafkaStorageError, "The metadata log cannot be written."));
                    }
                }
            }
            if let Err(failure) = &quorum {
                outcomes = askers.iter().map(|_| Err(failure.clone())).collect();
            }
            askers.into_iter().zip(outcomes).for_each(|(to, outcome)| self.reply(to, Reply::Outcome(outcome)));
            self.env.yield_now().await;
        }
    }

    /// Each command sees the effects of those before it, though all are committed together.
    fn decide(
        &self,
        mut image: Image,
        commands: impl IntoIterator<Item = Box<Command>>,
        outcomes: &mut Vec<Result<Outcome, Rejection>>,
    ) -> Vec<Record> {
        let mut records = Vec::new();
        for command in commands {
            outcomes.push(controller::decide(&image, &self.config, *command, || self.env.random()).map(|decision| {
                decision.records.iter().for_each(|record| image.replay(record));
                records.extend(decision.records);
                decision.outcome
            }));
        }
        records
    }

    async fn publish(self: &Rc<Self>, image: Image, records: &[Record]) {
        if records.is_empty() {
            return;
        }
        let mut view = View::clone(&self.view());
        records.iter().for_each(|record| log_change(&view.image, record));
        let changes = view.advance(image, records, &self.config);
        // Two steps, or a shard could refuse a producer's first batch and then accept its second.
        let shards = || (0..self.shard_count() as u16).map(ShardId);
        let changed = shards().zip(changes).filter(|(_, changes)| !changes.is_empty());
        join_all(changed.map(|(shard, changes)| self.ask(shard, Request::Apply(changes)))).await;
        let view = Arc::new(view);
        join_all(shards().map(|shard| self.ask(shard, Request::Publish(view.clone())))).await;
    }
}

fn log_change(before: &Image, record: &Record) {
    let name = |id| before.topic(id).map_or("", |topic| &topic.name);
    match record {
        Record::TopicCreated { id, name, partitions, .. } => {
            info!(%id, partitions = partitions.len(), "created topic {name}")
        }
        Record::PartitionsAdded { topic, partitions } => {
            info!("added {} partitions to {}", partitions.len(), name(*topic))
        }
        Record::TopicConfigured { id, overrides } => info!("topic {} now has the settings {overrides:?}", name(*id)),
        Record::TopicDeleted { id } => info!(%id, "deleted topic {}", name(*id)),
        _ => {}
    }
}
