//! One thread's producing or committing connections, and the schedule that they share.

use std::collections::VecDeque;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};

use super::ledger::Ledger;
use super::pace::{Pacer, Turn};
use super::sender::Sender;
use super::tally::{Counts, Tally};

pub struct Writers {
    pub senders: Vec<Box<dyn Sender>>,
    pub pacer: Pacer,
    /// A connection's index, once for each further request that it may have in flight.
    slots: VecDeque<usize>,
    /// Connections that have new requests, or new room in their socket.
    to_write: Vec<usize>,
}

impl Writers {
    pub fn new(senders: Vec<Box<dyn Sender>>, in_flight: usize, pacer: Pacer) -> Self {
        let slots = (0..in_flight).flat_map(|_| 0..senders.len()).collect();
        Self { senders, pacer, slots, to_write: Vec::new() }
    }

    /// Sends what is due, as far as there are free slots.
    pub fn send(&mut self, tally: &mut Tally, mut ledger: Option<&mut Ledger>) -> Result<()> {
        let (now, timestamp) = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as i64);
        while let Turn::Due(due) = self.pacer.turn(now)
            && let Some(index) = self.slots.pop_front()
        {
            if self.senders[index].is_spent() {
                continue; // Its slot is gone for good.
            }
            self.pacer.sent(due);
            self.senders[index].queue(due, timestamp, ledger.as_deref_mut());
            self.to_write.push(index);
        }
        // A connection's first turn here writes all of its requests at once, and later ones find nothing to do.
        for index in self.to_write.drain(..) {
            let sender = &mut self.senders[index];
            let mut done = completion(index, &mut self.slots, tally, ledger.is_none());
            sender.write(&mut done).with_context(|| sender.task())?;
        }
        Ok(())
    }

    pub fn on_ready(&mut self, index: usize, tally: &mut Tally, counting: bool) -> Result<()> {
        let sender = &mut self.senders[index];
        self.to_write.push(index);
        let mut done = completion(index, &mut self.slots, tally, counting);
        sender.read(&mut done).with_context(|| sender.task())
    }

    /// When `send` next has work to do, unless it waits for a broker.
    pub fn next_due(&self, now: Instant) -> Option<Instant> {
        match self.pacer.turn(now) {
            Turn::Due(due) | Turn::Wait(due) if !self.slots.is_empty() => Some(due),
            _ => None,
        }
    }

    pub fn is_finished(&self, now: Instant) -> bool {
        (self.slots.is_empty() || self.pacer.turn(now) == Turn::Done) && self.senders.iter().all(|s| s.is_idle())
    }

    pub fn watch(&mut self, now: Instant, timeout: Duration) -> Result<()> {
        self.senders.iter_mut().try_for_each(|sender| {
            let waiting = !sender.is_idle();
            sender.link().watch(waiting, now, timeout).with_context(|| sender.task())
        })
    }
}

/// What happens when a request is done. An end-to-end run is not `counting` here, but when the batch comes back.
fn completion(
    index: usize,
    slots: &mut VecDeque<usize>,
    tally: &mut Tally,
    counting: bool,
) -> impl FnMut(Instant, Counts) {
    move |due, counts| {
        slots.push_back(index);
        tally.answered(due, Instant::now());
        if counting {
            tally.count(due, counts);
        }
    }
}
