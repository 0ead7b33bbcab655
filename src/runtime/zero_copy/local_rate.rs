//! Whether the readers on this host are too fast to be lent to.
//!
//! A copy leaves the bytes in the processor's cache, and a reader of lent pages must get them from memory itself. A
//! Kafka client does not notice. One that does little but read would lose a third of its rate.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// 2 GiB a second, for longer than it takes to fill a client's queue.
const WINDOW_BYTES: u64 = 256 << 20;
const WINDOW_TIME: Duration = Duration::from_millis(125);
const VERDICT_TIME: Duration = Duration::from_millis(500);

/// Of all shards, since one reader has connections to several.
static SENT_BYTES: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static WINDOW: Cell<Window> = Cell::new(Window::new(Instant::now(), SENT_BYTES.load(Relaxed)));
}

#[derive(Clone, Copy)]
struct Window {
    began: Instant,
    bytes_before: u64,
    fast_until: Instant,
}

impl Window {
    fn new(now: Instant, bytes: u64) -> Self {
        Self { began: now, bytes_before: bytes, fast_until: now }
    }

    fn is_fast(&mut self, now: Instant, bytes: u64) -> bool {
        if now > self.began + WINDOW_TIME {
            (self.began, self.bytes_before) = (now, bytes);
        } else if bytes - self.bytes_before >= WINDOW_BYTES {
            *self = Self { fast_until: now + VERDICT_TIME, ..Self::new(now, bytes) };
        }
        now < self.fast_until
    }
}

pub fn note_sent(len: usize) {
    SENT_BYTES.fetch_add(len as u64, Relaxed);
}

pub fn is_fast() -> bool {
    let mut window = WINDOW.get();
    let is_fast = window.is_fast(Instant::now(), SENT_BYTES.load(Relaxed));
    WINDOW.set(window);
    is_fast
}

#[test]
fn only_a_rate_that_lasts_is_fast_and_a_pause_ends_that() {
    let (mut now, mut bytes) = (Instant::now(), 0);
    let mut window = Window::new(now, bytes);
    let mut send = |mib: u64, micros_each| {
        let mut one = |_: &u64| {
            (now, bytes) = (now + Duration::from_micros(micros_each), bytes + (1 << 20));
            window.is_fast(now, bytes)
        };
        (0..mib).filter(&mut one).count()
    };
    assert_eq!((0..50).map(|_| send(63, 100) + send(1, 40_000)).sum::<usize>(), 0);
    assert!(send(4000, 300) > 3400);
    assert_eq!(send(1, 1_000_000), 0);
}
