//! A producer or committer, whose requests the `writers` schedule.

use std::io;
use std::time::{Duration, Instant};

use anyhow::Result;
use mio::event::Event;
use mio::{Registry, Token};

use super::ledger::Ledger;
use super::link::Link;
use super::tally::Counts;

/// More than the senders of a thread, each of which needs a port.
const TOKENS_PER_CHANNEL: usize = 1 << 24;

pub enum Outcome {
    /// A commit has no `partition`.
    Acknowledged {
        due: Instant,
        counts: Counts,
        partition: Option<i32>,
    },
    Failed,
}

/// Told of each finished request.
pub type Done<'a> = &'a mut dyn FnMut(Outcome);

/// Lets one sender add its connections, numbered as channels, to the event loop.
#[derive(Clone, Copy)]
pub struct Registrar<'a> {
    pub registry: &'a Registry,
    pub sender: usize,
}

impl Registrar<'_> {
    pub fn register(self, link: &mut Link, channel: usize) -> io::Result<()> {
        link.register(self.registry, Token(channel * TOKENS_PER_CHANNEL + self.sender))
    }

    pub fn sender_and_channel(Token(token): Token) -> (usize, usize) {
        (token % TOKENS_PER_CHANNEL, token / TOKENS_PER_CHANNEL)
    }
}

pub trait Sender: Send {
    fn register(&mut self, registrar: Registrar) -> io::Result<()>;

    /// What it is doing, to go before an error.
    fn task(&self) -> String;

    fn queue(&mut self, due: Instant, timestamp: i64, ledger: Option<&mut Ledger>);

    /// Writes until all has gone or the sockets are full.
    fn write(&mut self, done: Done) -> Result<()>;

    fn read(&mut self, channel: usize, event: &Event, done: Done) -> Result<()>;

    /// Called now and then. Fails if nothing has progressed for `timeout`, and may queue requests again.
    fn watch(&mut self, now: Instant, timeout: Duration, registrar: Registrar, done: Done) -> Result<()>;

    /// No more will be queued. A `write` follows.
    fn drain(&mut self) {}

    fn is_idle(&self) -> bool;

    /// It has queued all that it ever will.
    fn is_spent(&self) -> bool {
        false
    }

    /// It is looking for a leader, and wants `watch` to be called often.
    fn is_recovering(&self) -> bool {
        false
    }

    /// How many requests it has sent again.
    fn retries(&self) -> u64 {
        0
    }
}
