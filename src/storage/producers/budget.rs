//! Keeps the producers of a store's logs within its share of memory. A producer that is forgotten while it may still
//! retry would have its batch stored twice, so new ones wait for old ones to go idle, and never push them out.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use tracing::warn;

use super::{MAX_PRODUCERS, RETRY_HORIZON_MS};
use crate::env::{Env, Priority, Signal, timeout};
use crate::storage::Log;
use crate::storage::context::Context;
use crate::storage::state::LogState;

/// A log may have this many producers for each place that is free, so a crowded one leaves room for the others.
const PER_FREE_PLACE: usize = 4;
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const PAUSE: Duration = Duration::from_secs(1);
/// Idle producers are looked for this often while the store is half full, so that the next new one finds room.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// Counted in logs and their producers.
const WORK_PER_TURN: usize = 4096;

pub struct ProducerBudget<E: Env> {
    cx: Rc<Context<E>>,
    /// Those that have gone are subtracted only by a sweep.
    count: Cell<usize>,
    wants_sweep: Cell<bool>,
    changed: Signal,
    warned_at: Cell<Option<Duration>>,
}

impl<E: Env> ProducerBudget<E> {
    pub(in crate::storage) fn start(cx: Rc<Context<E>>) -> Rc<Self> {
        let (count, wants_sweep, changed, warned_at) = Default::default();
        let budget = Rc::new(Self { cx, count, wants_sweep, changed, warned_at });
        budget.cx.env.spawn(Priority::Background, budget.clone().sweep_forever());
        budget
    }

    /// Whether the leader of `log` may take a batch from a producer that it does not know.
    pub fn admits(&self, log: &Log, now_ms: i64) -> bool {
        let known = log.producers().len();
        if known < self.room() && !log.producers().may_have_forgotten_a_retry(now_ms) {
            return true;
        }
        self.request_sweep();
        if self.is_time_to_warn() {
            let (dir, on_shard) = (log.dir.display(), self.count.get());
            warn!(known, on_shard, "new producers of {dir} must wait for others to go idle: raise memory.budget.bytes");
        }
        false
    }

    /// How many producers each log could have if all had as many.
    pub fn per_log(&self) -> usize {
        self.cx.tuning.max_producers / self.cx.logs().len().max(1)
    }

    pub(in crate::storage) fn add(&self, log: &Log, added: usize) {
        if added > 0 {
            self.count.update(|count| count + added);
            if log.producers().len() >= self.room() / 2 {
                self.request_sweep();
            }
        }
    }

    fn room(&self) -> usize {
        let free = self.cx.tuning.max_producers.saturating_sub(self.count.get());
        free.saturating_mul(PER_FREE_PLACE).min(MAX_PRODUCERS)
    }

    /// A follower cannot refuse what its leader has taken, and nobody can refuse a marker.
    fn is_overrun(&self) -> bool {
        self.count.get() / 2 > self.cx.tuning.max_producers
    }

    fn request_sweep(&self) {
        if !self.wants_sweep.replace(true) || self.is_overrun() {
            self.changed.notify();
        }
    }

    fn is_time_to_warn(&self) -> bool {
        let (warned_at, now) = (&self.warned_at, self.cx.env.recent());
        let is_time = warned_at.get().is_none_or(|then| then + WARNING_INTERVAL <= now);
        warned_at.update(|then| if is_time { Some(now) } else { then });
        is_time
    }

    async fn sweep_forever(self: Rc<Self>) {
        loop {
            let request = self.changed.until(|| self.wants_sweep.get() || self.is_overrun());
            if self.count.get() >= self.cx.tuning.max_producers.min(MAX_PRODUCERS) / 2 {
                timeout(&self.cx.env, LONGEST_PAUSE, request).await;
            } else {
                request.await;
            }
            self.wants_sweep.set(false);
            let idle_since_ms = self.cx.env.wall_ms() - RETRY_HORIZON_MS;
            self.sweep(|state| state.producers.forget_idle_since(idle_since_ms, &state.transactions.open)).await;
            if self.is_overrun() {
                self.forget_live_producers().await;
            }
            self.cx.env.sleep(SHORTEST_PAUSE).await;
            timeout(&self.cx.env, PAUSE, self.changed.until(|| self.is_overrun())).await;
        }
    }

    async fn forget_live_producers(&self) {
        if self.is_time_to_warn() {
            let (root, on_shard) = (self.cx.root.display(), self.count.get());
            warn!(on_shard, "the replicas in {root} have too many producers to remember: raise memory.budget.bytes");
        }
        let fair = self.per_log();
        self.sweep(|state| {
            if state.producers.len() > fair {
                state.producers.forget_a_quarter(&state.transactions.open);
            }
        })
        .await;
    }

    /// Also counts them anew.
    async fn sweep(&self, forget: impl Fn(&mut LogState)) {
        let logs = self.cx.all_logs();
        let (counted_before, mut left, mut work) = (self.count.get(), 0, 0);
        for log in &logs {
            let known = log.producers().len();
            if self.cx.may_change(log) {
                log.edit(&forget);
            }
            // The checkpointer keeps a copy of them.
            if log.producers().len() < known {
                self.cx.mark_dirty(log);
            }
            left += log.producers().len();
            work += 1 + known;
            if work >= WORK_PER_TURN {
                self.cx.env.yield_now().await;
                work = 0;
            }
        }
        // Those that came meanwhile may count twice, until the next sweep.
        self.count.update(|count| left + (count - counted_before));
    }
}
