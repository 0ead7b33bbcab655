//! A producer that writes in transactions, each with an epoch of its own (KIP-890).
//!
//! When a transaction's time is up it takes no more batches, and is committed once all are acknowledged. Its last
//! batch counts as done only with that commit.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse, ProducerId, TransactionalId};
use mio::event::Event;

use super::args::Common;
use super::ledger::Ledger;
use super::link::Link;
use super::payload::{self, Sequence};
use super::producer::{Producer, READ_SIZE};
use super::response::take_frame;
use super::sender::{Done, Outcome, Registrar, Sender};
use super::topic::retry;
use crate::client::coordinator::{KeyType, find};
use crate::client::failure::accepted;
use crate::client::producer::init;
use crate::protocol::exchange::decode_response;

/// The first versions that add partitions by producing, and that give the next epoch.
pub const PRODUCE_FROM: i16 = 12;
const END_TXN_VERSION: i16 = 5;
/// Past any channel of the producer's own.
const COORDINATOR_CHANNEL: usize = 1 << 20;

/// Ends in the digits of `number`, so that requests can be patched.
pub fn transactional_id(number: u64) -> TransactionalId {
    TransactionalId(format!("bobbin-bench-{}", payload::key(number).escape_ascii()).into())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Empty,
    Open { until: Instant },
    Draining,
    Committing,
}

pub struct Transactor {
    producer: Producer,
    coordinator: Link,
    sequence: Sequence,
    interval: Duration,
    phase: Phase,
    /// When the batches for later transactions were due, and their timestamps.
    waiting: VecDeque<(Instant, i64)>,
    last_batch: Option<Outcome>,
    is_draining: bool,
}

impl Transactor {
    pub fn new(mut producer: Producer, args: &Common, interval: Duration) -> Result<Self> {
        let transactional_id = fastrand::u64(..);
        let name = self::transactional_id(transactional_id);
        let (address, identity) = retry(&mut args.cluster(), |cluster| {
            let found = find(cluster, KeyType::Transaction, &[name.to_string()]);
            let (_, address) = found.context("cannot find a transaction coordinator")?.remove(0);
            let identity = init(cluster, address.as_str().into(), Some((name.clone(), interval + args.timeout)))?;
            Ok((address, identity))
        })?;
        let is_served = args.driver().open(&address)?.version::<EndTxnRequest>()? >= END_TXN_VERSION;
        ensure!(is_served, "transactions need version {END_TXN_VERSION} of EndTxn, which {address} does not serve");
        let sequence = Sequence { transactional_id, ..Sequence::first_of(identity) };
        producer.start_over(sequence);
        let (coordinator, waiting) = (Link::open(&args.driver(), &address, READ_SIZE)?, VecDeque::new());
        let phase = Phase::Empty;
        Ok(Self { producer, coordinator, sequence, interval, phase, waiting, last_batch: None, is_draining: false })
    }

    /// Moves on as far as the clock and the answers allow.
    fn advance(&mut self) -> Result<()> {
        let now = Instant::now();
        while self.takes_batch(now)
            && let Some((due, timestamp)) = self.waiting.pop_front()
        {
            self.producer.queue(due, timestamp, None);
            if self.phase == Phase::Empty {
                self.phase = Phase::Open { until: now + self.interval };
            }
        }
        if matches!(self.phase, Phase::Open { until } if now >= until || self.is_draining) {
            self.phase = Phase::Draining;
        }
        if self.phase == Phase::Draining && self.producer.is_idle() {
            self.phase = Phase::Committing;
            self.send_commit().context("cannot commit")?;
        }
        Ok(())
    }

    fn takes_batch(&self, now: Instant) -> bool {
        self.phase == Phase::Empty || matches!(self.phase, Phase::Open { until } if now < until)
    }

    fn send_commit(&mut self) -> Result<()> {
        let request = EndTxnRequest::default()
            .with_transactional_id(transactional_id(self.sequence.transactional_id))
            .with_producer_id(ProducerId(self.sequence.producer_id))
            .with_producer_epoch(self.sequence.epoch)
            .with_committed(true);
        self.coordinator.queue(&request, END_TXN_VERSION)?;
        // It is alone on its connection, so the socket has room.
        self.coordinator.flush()
    }

    fn read_commit(&mut self, event: &Event, done: Done) -> Result<()> {
        let Link { inbox, socket, stall, .. } = &mut self.coordinator;
        inbox.on_event(event);
        while inbox.readable() {
            inbox.fill(socket, inbox.unread().len() + 1)?;
        }
        let mut input = inbox.unread();
        let Some(frame) = take_frame(&mut input)?.map(Bytes::copy_from_slice) else { return Ok(()) };
        ensure!(self.phase == Phase::Committing && input.is_empty(), "an answer came with no request");
        inbox.keep(0);
        stall.end();
        let response: EndTxnResponse = decode_response(frame, END_TXN_VERSION)?;
        accepted(response.error_code, None)?;
        (self.sequence.producer_id, self.sequence.epoch) = (response.producer_id.0, response.producer_epoch);
        self.producer.start_over(self.sequence);
        self.phase = Phase::Empty;
        self.last_batch.take().into_iter().for_each(done);
        Ok(())
    }

    fn read_acks(&mut self, channel: usize, event: &Event, done: Done) -> Result<()> {
        let mut last = None;
        self.producer.read(channel, event, &mut |outcome| last.replace(outcome).into_iter().for_each(&mut *done))?;
        if self.phase == Phase::Draining && self.producer.is_idle() {
            self.last_batch = last;
        } else {
            last.into_iter().for_each(done);
        }
        Ok(())
    }
}

impl Sender for Transactor {
    fn register(&mut self, registrar: Registrar) -> io::Result<()> {
        registrar.register(&mut self.coordinator, COORDINATOR_CHANNEL)?;
        self.producer.register(registrar)
    }

    fn task(&self) -> String {
        format!("{}, in transactions that {} coordinates", self.producer.task(), self.coordinator.address)
    }

    fn queue(&mut self, due: Instant, timestamp: i64, _: Option<&mut Ledger>) {
        self.waiting.push_back((due, timestamp));
    }

    fn write(&mut self, done: Done) -> Result<()> {
        self.advance()?;
        self.producer.write(done)
    }

    fn read(&mut self, channel: usize, event: &Event, done: Done) -> Result<()> {
        match channel {
            COORDINATOR_CHANNEL => self.read_commit(event, done).context("cannot commit"),
            _ => self.read_acks(channel, event, done),
        }
    }

    fn watch(&mut self, now: Instant, timeout: Duration, registrar: Registrar, done: Done) -> Result<()> {
        self.coordinator.stall.check(self.phase == Phase::Committing, now, timeout).context("cannot commit")?;
        let mut has_given_up = false;
        self.producer.watch(now, timeout, registrar, &mut |_| has_given_up = true)?;
        ensure!(!has_given_up, "a batch was not delivered in time, so its transaction cannot be committed");
        self.write(done)
    }

    fn drain(&mut self) {
        self.is_draining = true;
    }

    fn is_idle(&self) -> bool {
        self.phase == Phase::Empty && self.waiting.is_empty()
    }

    fn is_recovering(&self) -> bool {
        self.producer.is_recovering()
    }

    fn retries(&self) -> u64 {
        self.producer.retries()
    }
}
