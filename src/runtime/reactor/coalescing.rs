//! Wakes a shard once for many events, as a network card does with its interrupts.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::{Kernel, Reactor};

fn knob(name: &str, or: u32) -> u32 {
    std::env::var(name).map_or(or, |v| v.parse().unwrap())
}
static K: std::sync::LazyLock<[u32; 5]> = std::sync::LazyLock::new(|| {
    [knob("NK", 1_000_000), knob("NFRAC", 7), knob("NCAP", 200), knob("NMIN", 0), knob("NSUB", 0)]
});

#[derive(Default)]
pub struct Coalescing {
    events: Cell<u32>,
    crowd: Cell<f32>,
    write_time: Cell<Duration>,
    until: Cell<Option<Instant>>,
}

impl Coalescing {
    pub fn count_event(&self) {
        self.events.update(|count| count.wrapping_add(1));
    }

    pub fn nap(&self) -> Option<Duration> {
        let left = self.until.get()?.saturating_duration_since(Instant::now());
        (left > Duration::from_micros(20)).then(|| left.min(Duration::from_micros(K[2].into())))
    }
}

impl Reactor {
    pub fn expect_burst(&self, time: Duration) {
        self.coalescing.until.update(|u| u.max(Some(Instant::now() + time)))
    }
    pub async fn coalescing_wakes<T>(&self, write: impl Future<Output = T>) -> T {
        let (state, began) = (&self.coalescing, Instant::now());
        let before = state.events.get();
        if state.crowd.get() >= K[0] as f32 && self.kernel() == Kernel::Recent {
            state.until.set(Some(began + (state.write_time.get() * K[1] / 8).max(Duration::from_micros(K[3].into()))));
        }
        if K[4] == 1 {
            let mut write = std::pin::pin!(write);
            if let Some(done) = futures_lite::future::poll_once(&mut write).await {
                return done;
            }
            self.ring.enter(super::Wait::No);
            let outcome = write.await;
            state.until.set(None);
            state.crowd.update(|crowd| (7.0 * crowd + state.events.get().wrapping_sub(before) as f32) / 8.0);
            state.write_time.update(|time| (time * 7 + began.elapsed().min(2 * time + Duration::from_micros(50))) / 8);
            return outcome;
        }
        let outcome = write.await;
        state.until.set(None);
        state.crowd.update(|crowd| (7.0 * crowd + state.events.get().wrapping_sub(before) as f32) / 8.0);
        state.write_time.update(|time| (time * 7 + began.elapsed().min(2 * time + Duration::from_micros(50))) / 8);
        outcome
    }
}

impl crate::runtime::Runtime {
    pub fn expect_burst(&self, time: Duration) {
        super::current().expect_burst(time);
    }
}
