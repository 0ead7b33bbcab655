//! One connection that commits: it takes its groups in turn.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use mio::event::Event;

use super::frame::Frame;
use super::groups::Groups;
use crate::load::ledger::Ledger;
use crate::load::link::Link;
use crate::load::response::take_frame;
use crate::load::sender::{Done, Outcome, Registrar, Sender};

struct InFlight {
    correlation_id: i32,
    group: u32,
    round: u64,
    due: Instant,
}

pub struct Committer {
    link: Link,
    frame: Arc<Frame>,
    groups: Arc<Groups>,
    own: Vec<u32>,
    rounds: Option<u64>,
    queued: u64,
    in_flight: VecDeque<InFlight>,
    /// The last good answer, after its correlation id. They are all alike, so only one that differs is decoded.
    good_answer: Option<Vec<u8>>,
}

impl Committer {
    pub fn new(link: Link, frame: Arc<Frame>, groups: Arc<Groups>, own: Vec<u32>, rounds: Option<u64>) -> Self {
        let (queued, in_flight, good_answer) = Default::default();
        Self { link, frame, groups, own, rounds, queued, in_flight, good_answer }
    }

    fn round(&self) -> u64 {
        self.queued / self.own.len() as u64
    }
}

impl Sender for Committer {
    fn register(&mut self, registrar: Registrar) -> io::Result<()> {
        registrar.register(&mut self.link, 0)
    }

    fn task(&self) -> String {
        format!("committing to {}", self.link.address)
    }

    fn queue(&mut self, due: Instant, _timestamp: i64, _ledger: Option<&mut Ledger>) {
        let (group, round) = (self.own[self.queued as usize % self.own.len()], self.round());
        let correlation_id = self.link.next_correlation_id();
        self.frame.append(&mut self.link.unsent, correlation_id, group, self.groups.offset(group, round));
        self.in_flight.push_back(InFlight { correlation_id, group, round, due });
        self.queued += 1;
    }

    fn write(&mut self, _done: Done) -> Result<()> {
        self.link.flush()
    }

    fn read(&mut self, _channel: usize, event: &Event, done: Done) -> Result<()> {
        self.link.inbox.on_event(event);
        while self.link.inbox.readable() {
            self.link.inbox.fill(&mut self.link.socket, self.link.inbox.unread().len() + 1)?;
            let mut input = self.link.inbox.unread();
            let unanswered = self.in_flight.len();
            while let Some(answer) = take_frame(&mut input)? {
                let request = self.in_flight.pop_front().context("an answer came with no request")?;
                let body = answer.strip_prefix(&request.correlation_id.to_be_bytes());
                ensure!(body.is_some(), "an answer came out of order");
                if body != self.good_answer.as_deref() {
                    let failed = || format!("a commit of group {} failed", self.groups.name(request.group));
                    self.frame.check_answer(answer).with_context(failed)?;
                    self.good_answer = body.map(Vec::from);
                }
                self.groups.acknowledged(request.group, request.round);
                done(Outcome::Acknowledged { due: request.due, counts: self.frame.counts, partition: None });
            }
            let left = input.len();
            self.link.inbox.keep(left);
            if self.in_flight.len() < unanswered {
                self.link.stall.end();
            }
        }
        Ok(())
    }

    fn watch(&mut self, now: Instant, timeout: Duration, _registrar: Registrar, _done: Done) -> Result<()> {
        self.link.stall.check(!self.in_flight.is_empty(), now, timeout)
    }

    fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    fn is_spent(&self) -> bool {
        self.rounds.is_some_and(|rounds| self.round() >= rounds)
    }
}
