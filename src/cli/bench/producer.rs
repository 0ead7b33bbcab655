//! One connection that produces: it takes its partitions in turn, one batch to a request.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::args::Acks;
use super::ledger::Ledger;
use super::link::Link;
use super::outbox::Outbox;
use super::payload::{Sequence, Stamp, VARIANTS};
use super::request::Templates;
use super::response::take_ack;
use super::sender::{Done, Sender};
use super::tally::Counts;
use crate::client::admin::ProducerIdentity;
use crate::types::Offset;

/// Holds the answers to a few dozen requests.
pub const READ_SIZE: usize = 4 << 10;

struct Target {
    partition: i32,
    next_variant: u8,
    next_sequence: i32,
    acknowledged_to: Offset,
}

struct InFlight {
    correlation_id: i32,
    target: usize,
    due: Instant,
    counts: Counts,
}

pub struct Producer {
    link: Link,
    templates: Arc<Templates>,
    identity: Option<ProducerIdentity>,
    targets: Vec<Target>,
    next_target: usize,
    outbox: Outbox,
    in_flight: VecDeque<InFlight>,
}

impl Producer {
    pub fn new(link: Link, templates: Arc<Templates>, partitions: &[i32], identity: Option<ProducerIdentity>) -> Self {
        let target = |&partition| Target {
            partition,
            next_variant: (partition % i32::from(VARIANTS)) as u8,
            next_sequence: 0,
            acknowledged_to: Offset(0),
        };
        let targets = partitions.iter().map(target).collect();
        Self {
            link,
            templates,
            identity,
            targets,
            next_target: 0,
            outbox: Outbox::default(),
            in_flight: VecDeque::new(),
        }
    }
}

impl Sender for Producer {
    fn link(&mut self) -> &mut Link {
        &mut self.link
    }

    fn task(&self) -> String {
        format!("producing to {}", self.link.address)
    }

    fn queue(&mut self, due: Instant, timestamp: i64, ledger: Option<&mut Ledger>) {
        let templates = &*self.templates;
        let place = self.next_target;
        self.next_target = (place + 1) % self.targets.len();
        let target = &mut self.targets[place];
        let (variant, correlation_id) = (target.next_variant, self.link.next_correlation_id());
        let template = templates.get(variant);

        let sequence = self.identity.as_ref().map_or(Sequence::NONE, |identity| Sequence {
            producer_id: identity.id,
            epoch: identity.epoch,
            first: target.next_sequence,
        });
        let head = self.outbox.push(templates, variant);
        template.patch(head, correlation_id, target.partition, Stamp { timestamp, sequence });
        target.next_variant = (variant + 1) % VARIANTS;
        target.next_sequence = target.next_sequence.wrapping_add(template.counts.records as i32) & i32::MAX;
        self.in_flight.push_back(InFlight { correlation_id, target: place, due, counts: template.counts });
        if let Some(ledger) = ledger {
            ledger.sent(target.partition, variant, due);
        }
    }

    fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    /// With acks=0, a request is `done` once it is written.
    fn write(&mut self, done: Done) -> Result<()> {
        let templates = &*self.templates;
        self.outbox.flush(&self.link.socket, templates).context("the connection failed")?;
        if templates.acks == Acks::None {
            for request in self.in_flight.drain(..self.in_flight.len() - self.outbox.len()) {
                self.link.progressed();
                done(request.due, request.counts);
            }
        }
        Ok(())
    }

    fn read(&mut self, done: Done) -> Result<()> {
        while self.link.inbox.readable() {
            self.link.inbox.fill(&self.link.socket, self.link.inbox.unread().len() + 1)?;
            let mut input = self.link.inbox.unread();
            let unanswered = self.in_flight.len();
            while let Some(ack) = take_ack(&mut input, self.templates.version)? {
                let request = self.in_flight.pop_front().context("an answer came with no request")?;
                let target = &mut self.targets[request.target];
                let (partition, offset) = (target.partition, ack.base_offset);
                let matches = ack.correlation_id == request.correlation_id && ack.partition == partition;
                ensure!(matches, "an answer came out of order");
                ensure!(
                    offset >= target.acknowledged_to,
                    "partition {partition} gave out offset {offset} after all below {} were taken",
                    target.acknowledged_to
                );
                target.acknowledged_to = offset + request.counts.records as i64;
                done(request.due, request.counts);
            }
            let left = input.len();
            self.link.inbox.keep(left);
            if self.in_flight.len() < unanswered {
                self.link.progressed();
            }
        }
        Ok(())
    }
}
