//! A connection's produces in flight, which are answered in order.
//!
//! Those that arrived in one read are answered in one write, which then brings the next ones in one read. A send costs
//! as much as the rest of a small produce. Several arrive together only under load, so a lone one never waits.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use super::connections::Connections;
use crate::api::{Caller, Fatal, Produce};
use crate::env::Clock;
use crate::protocol::output::Output;

const MAX_PRODUCES: usize = 1024;
/// One slow partition holds back the answers for others no longer than this.
const LONGEST_HOLD: Duration = Duration::from_millis(2);

enum Hold<'a> {
    None,
    Until(Pin<Box<dyn Future<Output = ()> + 'a>>),
    Over,
}

pub struct Pipeline<'a> {
    shared: &'a Connections,
    /// Each with the number of the read that completed it.
    produces: VecDeque<(Produce, u64)>,
    reads: u64,
    /// Of the produce that was answered last.
    answered_read: u64,
    hold: Hold<'a>,
}

impl<'a> Pipeline<'a> {
    pub fn new(shared: &'a Connections) -> Self {
        Self { shared, produces: VecDeque::new(), reads: 0, answered_read: 0, hold: Hold::None }
    }

    pub fn is_empty(&self) -> bool {
        self.produces.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.produces.len() >= MAX_PRODUCES
    }

    pub fn note_read(&mut self) {
        self.reads += 1;
    }

    pub fn push(&mut self, produce: Produce) {
        self.shared.budget.charge(produce.weight);
        self.produces.push_back((produce, self.reads));
    }

    /// Moves the answers that are ready to `output`.
    pub fn collect(&mut self, cx: &mut Context<'_>, caller: &Caller, output: &mut Output) -> Result<(), Fatal> {
        let (mut outcome, mut has_read_clock) = (Ok(()), false);
        while let Some((produce, read)) = self.produces.front_mut()
            && produce.poll_settled(cx).is_ready()
        {
            // All that are answered together share one reading.
            if !std::mem::replace(&mut has_read_clock, true) {
                self.shared.env().now();
            }
            let result = produce.finish(&self.shared.api, caller, output);
            self.shared.budget.refund(produce.weight);
            self.answered_read = *read;
            self.produces.pop_front();
            outcome = outcome.and(result);
        }
        outcome
    }

    /// Whether `output` should wait for more answers. If so, the task is woken in time.
    pub fn holds_back(&mut self, cx: &mut Context<'_>, output: &Output) -> bool {
        if output.is_empty() || self.produces.front().is_none_or(|&(_, read)| read != self.answered_read) {
            self.hold = Hold::None;
        } else if let Hold::None = self.hold {
            self.hold = Hold::Until(Box::pin(self.shared.env().sleep(LONGEST_HOLD)));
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
        poll_fn(|cx| {
            _ = self.collect(cx, caller, &mut Output::default());
            if self.is_empty() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await
    }
}
