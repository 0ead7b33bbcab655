//! Keeps the producers of a store's logs within its share of memory. A producer that is forgotten while it may still
//! retry would have its batch stored twice, so new ones wait for old ones to go idle, and never push them out.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use tracing::warn;

use super::producers::{MAX_PRODUCERS, RETRY_HORIZON_MS};
use super::state::LogState;
use super::{Log, Store};
use crate::env::{Env, Signal, timeout};
use crate::protocol::batch::Header;

/// A log may have this many producers for each place that is free, so a crowded one leaves room for the others.
const PER_FREE_PLACE: usize = 4;
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const PAUSE: Duration = Duration::from_secs(1);
/// Idle producers are looked for this often while the store is half full, so that the next new one finds room.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// Counted in logs and their producers.
const WORK_PER_TURN: usize = 4096;

#[derive(Default)]
pub struct ProducerBudget {
    /// Those that have gone are subtracted only by a sweep.
    count: Cell<usize>,
    wants_sweep: Cell<bool>,
    changed: Signal,
    warned_at: Cell<Option<Duration>>,
}

impl<E: Env> Store<E> {
    /// Whether the leader of `log` may take a batch from a producer that it does not know.
    pub fn admits_producer(&self, log: &Log, now_ms: i64) -> bool {
        let known = log.producers().len();
        if known < self.producer_room() && !log.producers().may_have_forgotten_a_retry(now_ms) {
            return true;
        }
        self.request_producer_sweep();
        if self.is_time_to_warn() {
            let (dir, on_shard) = (log.dir.display(), self.producer_budget.count.get());
            warn!(known, on_shard, "new producers of {dir} must wait for others to go idle: raise memory.budget.bytes");
        }
        false
    }

    /// How many producers each log could have if all had as many.
    pub fn producers_per_log(&self) -> usize {
        self.tuning.max_producers / self.log_count().max(1)
    }

    /// For a batch that was committed before this replica had it. It may be years old, and only its timestamp can tell.
    pub fn note_old_copy(&self, log: &Log, batch: &Header, now_ms: i64) {
        let written_ms = batch.max_timestamp.clamp(now_ms - RETRY_HORIZON_MS, now_ms);
        if batch.producer_id >= 0 && batch.max_timestamp >= 0 {
            log.edit(|state| state.producers.backdate(batch.producer_id, written_ms));
        }
    }

    pub(super) fn count_producers(&self, log: &Log, added: usize) {
        if added > 0 {
            self.producer_budget.count.update(|count| count + added);
            if log.producers().len() >= self.producer_room() / 2 {
                self.request_producer_sweep();
            }
        }
    }

    fn producer_room(&self) -> usize {
        let free = self.tuning.max_producers.saturating_sub(self.producer_budget.count.get());
        free.saturating_mul(PER_FREE_PLACE).min(MAX_PRODUCERS)
    }

    /// A follower cannot refuse what its leader has taken, and nobody can refuse a marker.
    fn is_overrun_by_producers(&self) -> bool {
        self.producer_budget.count.get() / 2 > self.tuning.max_producers
    }

    fn request_producer_sweep(&self) {
        if !self.producer_budget.wants_sweep.replace(true) || self.is_overrun_by_producers() {
            self.producer_budget.changed.notify();
        }
    }

    fn is_time_to_warn(&self) -> bool {
        let (warned_at, now) = (&self.producer_budget.warned_at, self.env.recent());
        let is_time = warned_at.get().is_none_or(|then| then + WARNING_INTERVAL <= now);
        warned_at.update(|then| if is_time { Some(now) } else { then });
        is_time
    }

    pub(super) async fn sweep_producers_forever(self: Rc<Self>) {
        let budget = &self.producer_budget;
        loop {
            let request = budget.changed.until(|| budget.wants_sweep.get() || self.is_overrun_by_producers());
            if budget.count.get() >= self.tuning.max_producers.min(MAX_PRODUCERS) / 2 {
                timeout(&self.env, LONGEST_PAUSE, request).await;
            } else {
                request.await;
            }
            budget.wants_sweep.set(false);
            let idle_since_ms = self.env.wall_ms() - RETRY_HORIZON_MS;
            self.sweep_producers(|state| state.producers.forget_idle_since(idle_since_ms, &state.transactions.open))
                .await;
            if self.is_overrun_by_producers() {
                self.forget_live_producers().await;
            }
            self.env.sleep(SHORTEST_PAUSE).await;
            timeout(&self.env, PAUSE, budget.changed.until(|| self.is_overrun_by_producers())).await;
        }
    }

    async fn forget_live_producers(&self) {
        if self.is_time_to_warn() {
            let (root, on_shard) = (self.root.display(), self.producer_budget.count.get());
            warn!(on_shard, "the replicas in {root} have too many producers to remember: raise memory.budget.bytes");
        }
        let fair = self.producers_per_log();
        self.sweep_producers(|state| {
            if state.producers.len() > fair {
                state.producers.forget_a_quarter(&state.transactions.open);
            }
        })
        .await;
    }

    /// Also counts them anew.
    async fn sweep_producers(&self, forget: impl Fn(&mut LogState)) {
        let logs = self.all_logs();
        let (counted_before, mut left, mut work) = (self.producer_budget.count.get(), 0, 0);
        for log in &logs {
            let known = log.producers().len();
            if self.may_change(log) {
                log.edit(&forget);
            }
            // The checkpointer keeps a copy of them.
            if log.producers().len() < known {
                self.mark_dirty(log);
            }
            left += log.producers().len();
            work += 1 + known;
            if work >= WORK_PER_TURN {
                self.env.yield_now().await;
                work = 0;
            }
        }
        // Those that came meanwhile may count twice, until the next sweep.
        self.producer_budget.count.update(|count| left + (count - counted_before));
    }
}
