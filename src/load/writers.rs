//! One thread's producing or committing connections, and the schedule that they share.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use mio::Registry;
use mio::event::Event;

use super::ledger::Ledger;
use super::schedule::{Schedule, Turn};
use super::sender::{Outcome, Registrar, Sender};
use super::tally::Tally;

pub struct Writers {
    senders: Vec<Box<dyn Sender>>,
    pub schedule: Schedule,
    /// A connection's index, once for each further request that it may have in flight.
    slots: VecDeque<usize>,
    /// Connections that have new requests, or new room in their socket.
    to_write: Vec<usize>,
    is_recovering: bool,
    is_draining: bool,
}

impl Writers {
    pub fn new(senders: Vec<Box<dyn Sender>>, in_flight: usize, schedule: Schedule) -> Self {
        let slots = (0..in_flight).flat_map(|_| 0..senders.len()).collect();
        Self { senders, schedule, slots, to_write: Vec::new(), is_recovering: false, is_draining: false }
    }

    pub fn register(&mut self, registry: &Registry) -> io::Result<()> {
        let mut senders = self.senders.iter_mut().enumerate();
        senders.try_for_each(|(index, sender)| sender.register(Registrar { registry, sender: index }))
    }

    /// Sends what is due, as far as there are free slots.
    pub fn send(&mut self, tally: &mut Tally, mut ledger: Option<&mut Ledger>) -> Result<()> {
        let (now, timestamp) = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as i64);
        while let Turn::Due(due) = self.schedule.turn(now)
            && let Some(index) = self.slots.pop_front()
        {
            if self.senders[index].is_spent() {
                continue; // Its slot is gone for good.
            }
            self.schedule.sent(due);
            self.senders[index].queue(due, timestamp, ledger.as_deref_mut());
            self.to_write.push(index);
        }
        if self.schedule.turn(now) == Turn::Done && !std::mem::replace(&mut self.is_draining, true) {
            self.senders.iter_mut().for_each(|sender| sender.drain());
            self.to_write.extend(0..self.senders.len());
        }
        // A connection's first turn here writes all of its requests at once, and later ones find nothing to do.
        for index in self.to_write.drain(..) {
            let sender = &mut self.senders[index];
            let mut done = completion(index, &mut self.slots, tally, ledger.is_none());
            sender.write(&mut done).with_context(|| sender.task())?;
            self.is_recovering |= sender.is_recovering();
        }
        Ok(())
    }

    pub fn on_event(&mut self, event: &Event, tally: &mut Tally, counting: bool) -> Result<()> {
        let (index, channel) = Registrar::sender_and_channel(event.token());
        let sender = &mut self.senders[index];
        self.to_write.push(index);
        let mut done = completion(index, &mut self.slots, tally, counting);
        sender.read(channel, event, &mut done).with_context(|| sender.task())
    }

    /// When `send` next has work to do, unless it waits for a broker.
    pub fn next_due(&self, now: Instant) -> Option<Instant> {
        match self.schedule.turn(now) {
            Turn::Due(due) | Turn::Wait(due) if !self.slots.is_empty() => Some(due),
            _ => None,
        }
    }

    pub fn is_finished(&self, now: Instant) -> bool {
        (self.slots.is_empty() || self.schedule.turn(now) == Turn::Done) && self.senders.iter().all(|s| s.is_idle())
    }

    pub fn is_recovering(&self) -> bool {
        self.is_recovering
    }

    pub fn retries(&self) -> u64 {
        self.senders.iter().map(|sender| sender.retries()).sum()
    }

    /// What it queues again goes with the next `send`.
    pub fn watch(&mut self, now: Instant, timeout: Duration, registry: &Registry, tally: &mut Tally) -> Result<()> {
        self.is_recovering = false;
        for (index, sender) in self.senders.iter_mut().enumerate() {
            let was_recovering = sender.is_recovering();
            // It can only give requests up, and those are never counted.
            let mut done = completion(index, &mut self.slots, tally, false);
            let registrar = Registrar { registry, sender: index };
            sender.watch(now, timeout, registrar, &mut done).with_context(|| sender.task())?;
            if was_recovering || sender.is_recovering() {
                self.to_write.push(index);
            }
        }
        Ok(())
    }
}

/// What happens when a request is done. An end-to-end run is not `counting` here, but when the batch comes back.
fn completion(index: usize, slots: &mut VecDeque<usize>, tally: &mut Tally, counting: bool) -> impl FnMut(Outcome) {
    move |outcome| {
        slots.push_back(index);
        match outcome {
            Outcome::Acknowledged { due, counts, partition } => {
                tally.answered(due, Instant::now(), partition);
                if counting {
                    tally.count(due, counts);
                }
            }
            Outcome::Failed => tally.failures += 1,
        }
    }
}
