//! A producer's connection to one leader, and the batches on it.

use std::collections::VecDeque;

use anyhow::{Context, Result, ensure};

use super::outbox::Outbox;
use super::target::{Batch, Target};
use crate::load::link::Link;
use crate::load::request::Templates;
use crate::load::response::{Ack, take_ack};

pub struct Channel {
    pub link: Link,
    outbox: Outbox,
    /// Each with its correlation id.
    in_flight: VecDeque<(i32, Batch)>,
}

impl Channel {
    pub fn new(link: Link) -> Self {
        Self { link, outbox: Outbox::default(), in_flight: VecDeque::new() }
    }

    pub fn oldest(&self) -> Option<&Batch> {
        self.in_flight.front().map(|(_, batch)| batch)
    }

    pub fn queue(&mut self, templates: &Templates, target: &mut Target, batch: Batch) {
        let (head, correlation_id) = (self.outbox.push(templates, batch.variant), self.link.next_correlation_id());
        templates.get(batch.variant).patch(head, correlation_id, target.partition, batch.stamp);
        target.unanswered += 1;
        self.in_flight.push_back((correlation_id, batch));
    }

    pub fn flush(&mut self, templates: &Templates) -> Result<()> {
        self.outbox.flush(&mut self.link.socket, templates).context("the connection failed")
    }

    /// For batches that get no answer.
    pub fn take_written(&mut self) -> Option<Batch> {
        let is_written = self.in_flight.len() > self.outbox.len();
        let (_, batch) = self.in_flight.pop_front_if(|_| is_written)?;
        self.link.stall.end();
        Some(batch)
    }

    /// The next answer among the bytes that have been read, with the batch that it is for.
    pub fn take_answer(&mut self, version: i16, targets: &[Target]) -> Result<Option<(Batch, Ack)>> {
        let mut input = self.link.inbox.unread();
        let Some(ack) = take_ack(&mut input, version)? else { return Ok(None) };
        let left = input.len();
        self.link.inbox.keep(left);
        self.link.stall.end();
        let (correlation_id, batch) = self.in_flight.pop_front().context("an answer came with no request")?;
        let matches = ack.correlation_id == correlation_id && ack.partition == targets[batch.target].partition;
        ensure!(matches, "an answer came out of order");
        Ok(Some((batch, ack)))
    }

    /// Gives the batches whose fate is now unknown.
    pub fn close(self) -> impl Iterator<Item = Batch> {
        self.in_flight.into_iter().map(|(_, batch)| batch)
    }
}
