//! One producer: it takes its partitions in turn, one batch to a request.
//!
//! Its partitions start out with one leader, so it has one connection, its first `channel`. It grows others only if they
//! move, which `recovery` sees to.

mod channel;
mod outbox;
mod recovery;
mod target;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use mio::event::Event;
use slab::Slab;

use super::args::Acks;
use super::leaders::Leaders;
use super::ledger::Ledger;
use super::link::{Link, Stall};
use super::payload::Sequence;
use super::request::Templates;
use super::response::Ack;
use super::sender::{Done, Outcome, Registrar, Sender};
use crate::client::Blocking;
use crate::types::ErrorCode;
use channel::Channel;
use target::{Batch, Target};

/// Holds the answers to a few dozen requests.
pub const READ_SIZE: usize = 4 << 10;

/// What all producers of a run have in common.
pub struct Producing {
    pub templates: Templates,
    pub leaders: Arc<Leaders>,
    pub driver: Blocking,
    pub delivery_timeout: Duration,
}

pub struct Producer {
    run: Arc<Producing>,
    first_leader: String,
    channels: Slab<Channel>,
    targets: Vec<Target>,
    next_target: usize,
    /// Batches that are neither acknowledged nor given up.
    pending: usize,
    /// The targets that have no channel.
    detached: Vec<usize>,
    has_silent_channel: bool,
    retries: u64,
    stall: Stall,
    last_problem: Option<Error>,
}

impl Producer {
    pub fn new(link: Link, run: Arc<Producing>, partitions: &[i32], sequence: Sequence) -> Self {
        let (first_leader, mut channels) = (link.address.clone(), Slab::new());
        let channel = channels.insert(Channel::new(link));
        Self {
            run,
            first_leader,
            channels,
            targets: partitions.iter().map(|&partition| Target::new(partition, channel, sequence)).collect(),
            next_target: 0,
            pending: 0,
            detached: Vec::new(),
            has_silent_channel: false,
            retries: 0,
            stall: Stall::default(),
            last_problem: None,
        }
    }

    /// Numbers each partition's batches from `sequence` on.
    pub fn start_over(&mut self, sequence: Sequence) {
        self.targets.iter_mut().for_each(|target| target.start_over(sequence));
    }

    fn answered(&mut self, batch: Batch, ack: Ack, done: Done) -> Result<()> {
        let target = &mut self.targets[batch.target];
        let Some(refusal) = ack.refusal else {
            target.acknowledged(&batch, ack.base_offset)?;
            self.finish(&batch, done);
            return Ok(());
        };
        let is_passing = match refusal.code {
            // To be expected behind a batch that was refused.
            ErrorCode::OutOfOrderSequenceNumber => target.channel.is_none(),
            // Our batches are intact, so this is a finding.
            ErrorCode::CorruptMessage => false,
            code => code.is_retriable(),
        };
        if !is_passing {
            return Err(refusal.error);
        }
        self.last_problem = Some(refusal.error);
        self.take_back(batch);
        Ok(())
    }

    fn finish(&mut self, batch: &Batch, done: Done) {
        let target = &mut self.targets[batch.target];
        target.unanswered -= 1;
        self.pending -= 1;
        self.stall.end();
        let counts = self.run.templates.get(batch.variant).counts;
        done(Outcome::Acknowledged { due: batch.due, counts, partition: Some(target.partition) });
    }
}

impl Sender for Producer {
    fn register(&mut self, registrar: Registrar) -> io::Result<()> {
        self.channels.iter_mut().try_for_each(|(index, channel)| registrar.register(&mut channel.link, index))
    }

    fn task(&self) -> String {
        format!("producing to the partitions first led by {}", self.first_leader)
    }

    fn queue(&mut self, due: Instant, timestamp: i64, ledger: Option<&mut Ledger>) {
        let templates = &self.run.templates;
        let place = self.next_target;
        self.next_target = (place + 1) % self.targets.len();
        let target = &mut self.targets[place];
        let batch = target.next_batch(place, templates.records_per_batch(), due, timestamp);
        if let Some(ledger) = ledger {
            ledger.sent(target.partition, batch.variant, due);
        }
        self.pending += 1;
        match target.channel {
            Some(channel) => self.channels[channel].queue(templates, target, batch),
            None => target.hold(batch),
        }
    }

    /// With acks=0, a request is `done` once it is written.
    fn write(&mut self, done: Done) -> Result<()> {
        for index in 0..self.channels.capacity() {
            let Some(channel) = self.channels.get_mut(index) else { continue };
            if let Err(problem) = channel.flush(&self.run.templates) {
                self.close(index, problem);
            } else if self.run.templates.acks == Acks::None {
                while let Some(batch) = self.channels[index].take_written() {
                    self.finish(&batch, done);
                }
            }
        }
        Ok(())
    }

    fn read(&mut self, index: usize, event: &Event, done: Done) -> Result<()> {
        let Some(channel) = self.channels.get_mut(index) else { return Ok(()) };
        channel.link.inbox.on_event(event);
        while let Link { inbox, socket, .. } = &mut self.channels[index].link
            && inbox.readable()
        {
            if let Err(problem) = inbox.fill(socket, inbox.unread().len() + 1) {
                self.close(index, problem);
                break;
            }
            while let Some((batch, ack)) =
                self.channels[index].take_answer(self.run.templates.version, &self.targets)?
            {
                self.answered(batch, ack, done)?;
            }
        }
        Ok(())
    }

    fn watch(&mut self, now: Instant, timeout: Duration, registrar: Registrar, done: Done) -> Result<()> {
        if let Err(stalled) = self.stall.check(self.pending > 0, now, timeout) {
            return Err(match self.last_problem.take() {
                Some(problem) => problem.context(format!("{stalled}; the last problem")),
                None => stalled,
            });
        }
        self.recover(now, registrar, done);
        Ok(())
    }

    fn is_idle(&self) -> bool {
        self.pending == 0
    }

    fn is_recovering(&self) -> bool {
        self.has_silent_channel || !self.detached.is_empty()
    }

    fn retries(&self) -> u64 {
        self.retries
    }
}
