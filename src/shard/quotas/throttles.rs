//! The rates of throttled copying, which asks the keeper before each portion.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::{Balance, keeper};
use crate::env::Env;
use crate::metrics::{Sheet, families};
use crate::shard::Shard;
use crate::shard::mailbox::{Message, ReplyTo};

/// A wait is cut into pieces of this length, so that a raised throttle soon takes effect.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);
const BURST: Duration = Duration::from_millis(200);
const PORTIONS_PER_SECOND: u64 = 10;

#[derive(Clone, Copy, Debug)]
pub enum Throttle {
    Leader,
    Follower,
    Directory,
}

pub fn portion_at(rate: u64) -> u32 {
    (rate / PORTIONS_PER_SECOND).clamp(1, 1 << 20) as u32
}

#[derive(Default)]
pub struct Throttles {
    balances: [Cell<Balance>; 3],
    copied_bytes: [Cell<u64>; 3],
}

impl Throttles {
    /// Returns once `bytes` may be copied, or `rate` gives none.
    pub async fn acquire<E: Env>(
        &self,
        shard: &Rc<Shard<E>>,
        throttle: Throttle,
        bytes: usize,
        rate: impl Fn() -> Option<u64>,
    ) {
        while let Some(rate) = rate() {
            let wait = shard.ask(keeper(shard.shard_count()), Acquire { throttle, rate, bytes }).await;
            if wait.is_zero() {
                return self.copied_bytes[throttle as usize].update(|total| total + bytes as u64);
            }
            shard.env.sleep(wait.min(LONGEST_SLEEP)).await;
        }
    }

    pub fn report(&self, sheet: &mut Sheet) {
        for (throttle, bytes) in ["leader", "follower", "directory"].into_iter().zip(&self.copied_bytes) {
            sheet.add(&families::THROTTLED_BYTES, [throttle], bytes.get());
        }
    }
}

/// For the keeper, which takes the bytes only if there is no debt, and otherwise says how long that will last.
struct Acquire {
    throttle: Throttle,
    rate: u64,
    bytes: usize,
}

impl Message for Acquire {
    type Reply = Duration;

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        let (slot, rate) = (&shard.throttles.balances[self.throttle as usize], self.rate as f64);
        let mut balance = slot.get().refilled(rate, BURST, shard.env.now());
        let wait = if rate > 0.0 { balance.wait(rate) } else { LONGEST_SLEEP };
        balance.amount -= if wait.is_zero() { self.bytes as f64 } else { 0.0 };
        slot.set(balance);
        shard.reply(to, wait);
    }
}
