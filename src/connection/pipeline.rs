//! A connection's produces in flight, which are answered in order.
//!
//! Those that arrived in one read are answered in one write, which then brings the next ones in one read. A send costs
//! as much as the rest of a small produce. Several arrive together only under load, so a lone one never waits.
//!
//! Once the first is delayed, no more are read until all are answered. Those that wait for followers then give back the
//! memory of their batches, so that a stalled partition holds up only the connections that write to it.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use super::budget::Budget;
use crate::api::{Api, Caller, Fatal, Produce};
use crate::env::Env;
use crate::protocol::output::Output;
use crate::replica::PipelinePosition;

const MAX_PRODUCES: usize = 1024;
/// A connection has more than this in flight only from the first half of the shard's room, since even produces that hold
/// no batch take some, for as long as a partition stalls.
const FEW_PRODUCES: usize = 32;
/// One slow partition holds back the answers for others no longer than this.
const LONGEST_HOLD: Duration = Duration::from_millis(2);

enum Hold<'a> {
    None,
    Until(Pin<Box<dyn Future<Output = ()> + 'a>>),
    Over,
}

pub struct Pipeline<'a, E: Env> {
    api: &'a Api<E>,
    budget: &'a Budget,
    /// Each with the number of the read that completed it.
    produces: VecDeque<(Produce, u64)>,
    first: PipelinePosition,
    /// Of the produce that was answered last.
    answered_read: u64,
    hold: Hold<'a>,
    /// When the last was answered, and so the turn of the next began.
    answered_at: Duration,
    /// While one is delayed, how many of the first have nothing more to give back.
    draining: Option<usize>,
}

impl<'a, E: Env> Pipeline<'a, E> {
    pub fn new(api: &'a Api<E>, budget: &'a Budget) -> Self {
        Self {
            api,
            budget,
            produces: VecDeque::new(),
            first: PipelinePosition::of_new_connection(),
            answered_read: 0,
            hold: Hold::None,
            answered_at: Duration::ZERO,
            draining: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.produces.is_empty()
    }

    pub fn is_full(&self) -> bool {
        let len = self.produces.len();
        self.draining.is_some() || len >= MAX_PRODUCES || (len >= FEW_PRODUCES && self.budget.is_half_full())
    }

    /// Of the next produce.
    pub fn position(&self) -> PipelinePosition {
        if self.is_empty() { self.first } else { self.first.behind() }
    }

    /// `read` numbers the read that completed it.
    pub fn push(&mut self, produce: Produce, read: u64) {
        self.budget.charge(produce.weight());
        self.produces.push_back((produce, read));
    }

    /// Moves the answers that are ready to `output`.
    pub fn collect(&mut self, cx: &mut Context<'_>, caller: &Caller, output: &mut Output) -> Result<(), Fatal> {
        let (mut outcome, mut has_read_clock) = (Ok(()), false);
        while let Some((produce, read)) = self.produces.front_mut() {
            let (api, weight) = (self.api, produce.weight());
            let is_settled = produce.poll_settled(api, self.answered_at, cx).is_ready();
            if produce.is_delayed() {
                self.draining.get_or_insert(1);
            }
            if !is_settled {
                if produce.weight() < weight {
                    self.budget.refund(weight - produce.weight());
                }
                break;
            }
            // All that are answered together share one reading.
            if !std::mem::replace(&mut has_read_clock, true) {
                self.answered_at = self.api.shard().env.now();
            }
            let result = produce.finish(api, caller, output);
            self.budget.refund(weight);
            self.answered_read = *read;
            self.produces.pop_front();
            self.draining = self.draining.filter(|_| !self.is_empty()).map(|done| (done - 1).max(1));
            outcome = outcome.and(result);
        }
        while let Some(done) = self.draining
            && let Some((produce, _)) = self.produces.get_mut(done)
            && let weight = produce.weight()
            && produce.poll_replies(cx).is_ready()
        {
            self.budget.refund(weight - produce.weight());
            self.draining = Some(done + 1);
        }
        outcome
    }

    /// Whether `output` should wait for more answers. If so, the task is woken in time.
    pub fn holds_back(&mut self, cx: &mut Context<'_>, output: &Output) -> bool {
        if output.is_empty() || self.produces.front().is_none_or(|&(_, read)| read != self.answered_read) {
            self.hold = Hold::None;
        } else if let Hold::None = self.hold {
            self.hold = Hold::Until(Box::pin(self.api.shard().env.sleep(LONGEST_HOLD)));
        }
        if let Hold::Until(end) = &mut self.hold
            && end.as_mut().poll(cx).is_ready()
        {
            self.hold = Hold::Over;
        }
        matches!(self.hold, Hold::Until(_))
    }

    /// For when nobody is left to tell. The batches hold memory until they are written.
    pub async fn abandon(&mut self, caller: &Caller) {
        // From the end, since only the first can wait for long.
        while let Some((mut produce, _)) = self.produces.pop_back() {
            let weight = produce.weight();
            poll_fn(|cx| produce.poll_replies(cx)).await;
            produce.give_up(self.api);
            _ = produce.finish(self.api, caller, &mut Output::default());
            self.budget.refund(weight);
        }
    }
}
