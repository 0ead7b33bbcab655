//! One thread's producing connections, and the schedule that they share.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};

use super::ledger::Ledger;
use super::pace::{Pacer, Turn};
use super::producer::Producer;
use super::request::Templates;
use super::tally::{Counts, Tally};

pub struct Writers {
    pub producers: Vec<Producer>,
    pub pacer: Pacer,
    templates: Arc<Templates>,
    /// A connection's index, once for each further request that it may have in flight.
    slots: VecDeque<usize>,
    /// Connections that have new requests, or new room in their socket.
    to_write: Vec<usize>,
}

impl Writers {
    pub fn new(producers: Vec<Producer>, in_flight: usize, templates: Arc<Templates>, pacer: Pacer) -> Self {
        let slots = (0..in_flight).flat_map(|_| 0..producers.len()).collect();
        Self { producers, pacer, templates, slots, to_write: Vec::new() }
    }

    /// Sends what is due, as far as there are free slots.
    pub fn send(&mut self, tally: &mut Tally, mut ledger: Option<&mut Ledger>) -> Result<()> {
        let (now, timestamp) = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as i64);
        while let Turn::Due(due) = self.pacer.turn(now)
            && let Some(index) = self.slots.pop_front()
        {
            self.pacer.sent(due);
            let (partition, variant) = self.producers[index].queue(&self.templates, due, timestamp);
            if let Some(ledger) = &mut ledger {
                ledger.sent(partition, variant, due);
            }
            self.to_write.push(index);
        }
        // A connection's first turn here writes all of its requests at once, and later ones find nothing to do.
        for index in self.to_write.drain(..) {
            let producer = &mut self.producers[index];
            let done = completion(index, &mut self.slots, tally, ledger.is_none());
            producer.write(&self.templates, done).with_context(|| producing_to(producer))?;
        }
        Ok(())
    }

    pub fn on_ready(&mut self, index: usize, tally: &mut Tally, counting: bool) -> Result<()> {
        let producer = &mut self.producers[index];
        self.to_write.push(index);
        let done = completion(index, &mut self.slots, tally, counting);
        producer.read(&self.templates, done).with_context(|| producing_to(producer))
    }

    /// When `send` next has work to do, unless it waits for a broker.
    pub fn next_due(&self, now: Instant) -> Option<Instant> {
        match self.pacer.turn(now) {
            Turn::Due(due) | Turn::Wait(due) if !self.slots.is_empty() => Some(due),
            _ => None,
        }
    }

    pub fn is_finished(&self, now: Instant) -> bool {
        self.pacer.turn(now) == Turn::Done && self.producers.iter().all(Producer::is_idle)
    }

    pub fn watch(&mut self, now: Instant, timeout: Duration) -> Result<()> {
        self.producers.iter_mut().try_for_each(|producer| {
            producer.link.watch(!producer.is_idle(), now, timeout).with_context(|| producing_to(producer))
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

fn producing_to(producer: &Producer) -> String {
    format!("producing to {}", producer.link.address)
}
