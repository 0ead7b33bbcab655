//! What a producer does when a batch is refused, a connection breaks or a leader falls silent.
//!
//! The partition is detached from its connection, and holds its batches. Once none of them is on a connection any
//! more, so that their order is known, they all go to whoever leads it then.

use std::mem;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow};

use super::channel::Channel;
use super::target::Batch;
use super::{Producer, READ_SIZE};
use crate::load::args::Acks;
use crate::load::leaders::Broker;
use crate::load::link::Link;
use crate::load::sender::{Done, Outcome, Registrar};

/// After this long without an answer, we ask whether the partition has another leader. Kafka's clients first wait out
/// a timeout of 30 s, which would hide how soon the cluster recovered.
const SILENCE: Duration = Duration::from_millis(100);

impl Producer {
    pub(super) fn take_back(&mut self, mut batch: Batch) {
        self.detach(batch.target);
        let target = &mut self.targets[batch.target];
        target.unanswered -= 1;
        batch.is_retry = true;
        target.hold(batch);
    }

    pub(super) fn close(&mut self, index: usize, problem: Error) {
        let channel = self.channels.remove(index);
        self.last_problem = Some(problem.context(channel.link.address.clone()));
        channel.close().for_each(|batch| self.take_back(batch));
        for place in 0..self.targets.len() {
            if self.targets[place].channel == Some(index) {
                self.detach(place);
            }
        }
    }

    pub(super) fn recover(&mut self, now: Instant, registrar: Registrar, done: Done) {
        self.leave_deposed_leaders(now);
        if self.has_silent_channel || !self.detached.is_empty() {
            self.run.leaders.refresh();
        }
        let mut detached = mem::take(&mut self.detached);
        detached.retain(|&place| !self.resume(place, now, registrar, done));
        self.detached = detached;
    }

    fn detach(&mut self, place: usize) {
        if self.targets[place].channel.take().is_some() {
            self.detached.push(place);
        }
    }

    fn leave_deposed_leaders(&mut self, now: Instant) {
        self.has_silent_channel = false;
        for index in 0..self.channels.capacity() {
            let Some(channel) = self.channels.get_mut(index) else { continue };
            let awaited = channel.oldest().map(|batch| self.targets[batch.target].partition);
            let silence = channel.link.stall.length(awaited.is_some(), now);
            let Some(partition) = awaited.filter(|_| silence >= SILENCE) else { continue };
            self.has_silent_channel = true;
            if self.run.leaders.of(partition).is_some_and(|leader| leader.broker.address != channel.link.address) {
                self.close(index, anyhow!("it fell silent, and no longer leads partition {partition}"));
            }
        }
    }

    /// Whether the target has a channel again.
    fn resume(&mut self, place: usize, now: Instant, registrar: Registrar, done: Done) -> bool {
        let target = &mut self.targets[place];
        if target.unanswered > 0 {
            return false;
        }
        for _ in 0..target.give_up(now, self.run.delivery_timeout) {
            self.pending -= 1;
            done(Outcome::Failed);
        }
        let leader = self.run.leaders.of(target.partition).filter(|leader| target.takes_turn(leader.epoch, now));
        let Some(leader) = leader else { return false };
        match self.channel_to(&leader.broker, registrar) {
            Ok(index) => self.send_held(place, index),
            Err(problem) => self.last_problem = Some(problem),
        }
        self.targets[place].channel.is_some()
    }

    fn send_held(&mut self, place: usize, index: usize) {
        let (target, templates) = (&mut self.targets[place], &self.run.templates);
        if templates.acks != Acks::All {
            target.forget_offsets();
        }
        for batch in target.resume(index) {
            self.retries += u64::from(batch.is_retry);
            self.channels[index].queue(templates, target, batch);
        }
    }

    fn channel_to(&mut self, broker: &Broker, registrar: Registrar) -> Result<usize> {
        if let Some((index, _)) = self.channels.iter().find(|(_, channel)| channel.link.address == broker.address) {
            return Ok(index);
        }
        // A name may stand for several addresses, and the broker listen on only one.
        let socket = broker.sockets[fastrand::usize(..broker.sockets.len())];
        let mut link = Link::dial(&self.run.driver, &broker.address, socket, READ_SIZE)
            .with_context(|| format!("cannot open a connection to {}", broker.address))?;
        registrar.register(&mut link, self.channels.vacant_key())?;
        Ok(self.channels.insert(Channel::new(link)))
    }
}
