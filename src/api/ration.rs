//! Slows the connections that ask for large answers again and again, once a shard has built many.
//!
//! Even a thread of low priority delays the shard whose core it is on, so a flood must also be made rare. Only a
//! connection's next request of the same kind waits, so a client that asks once is served amid any flood.

use std::cell::Cell;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;

const LARGE_BYTES: usize = 32 << 10;
/// The metadata of 10,000 partitions about ten times a second, which takes about 1% of a core.
const BYTES_PER_SECOND: f64 = (3 << 20) as f64;
/// What an idle shard saves up, as for clients that all connect at once.
const CREDIT: Duration = Duration::from_secs(20);
/// Below the time after which clients give up.
const LONGEST_WAIT: Duration = Duration::from_secs(20);

/// A shard's. Its times are `CREDIT` ahead of the clock's, so that a new one has all its credit.
#[derive(Default)]
pub struct Ration {
    spent_until: Cell<Duration>,
}

/// A connection's.
#[derive(Default)]
pub struct Appetite {
    /// One bit for each API that has given it a large answer.
    apis: Cell<u128>,
    waits_until: Cell<Duration>,
}

impl Ration {
    pub fn charge(&self, appetite: &Appetite, api: ApiKey, bytes: usize, now: impl FnOnce() -> Duration) {
        if bytes > LARGE_BYTES {
            let (now, cost) = (now(), Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND));
            self.spent_until.update(|until| (until.max(now) + cost).min(now + CREDIT + LONGEST_WAIT));
            appetite.apis.update(|apis| apis | 1 << api as i16);
            appetite.waits_until.set(self.spent_until.get().saturating_sub(CREDIT));
        }
    }
}

impl Appetite {
    pub fn wait(&self, api: ApiKey, now: Duration) -> Option<Duration> {
        self.waits_until.get().checked_sub(now).filter(|wait| !wait.is_zero() && self.apis.get() & 1 << api as i16 != 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_those_who_ask_again_wait_and_only_once_the_credit_is_spent() {
        let (ration, [flooder, stranger], now) =
            (Ration::default(), <[Appetite; 2]>::default(), Duration::from_secs(1));
        let ask = |seconds_worth: usize| {
            ration.charge(&flooder, ApiKey::Metadata, seconds_worth * (3 << 20), || now);
            flooder.wait(ApiKey::Metadata, now).map(|wait| wait.as_secs())
        };
        assert_eq!([20, 1, 2, 100].map(ask), [None, Some(1), Some(3), Some(20)]);
        ration.charge(&stranger, ApiKey::Metadata, LARGE_BYTES, || now);
        assert_eq!([stranger.wait(ApiKey::Metadata, now), flooder.wait(ApiKey::Heartbeat, now)], [None, None]);
    }
}
