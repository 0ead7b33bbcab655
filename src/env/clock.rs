//! Time, and limits on it.

use std::time::Duration;

use futures_lite::future;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

pub trait Clock {
    /// Monotonic time since an arbitrary start.
    fn now(&self) -> Duration;

    /// Milliseconds since the Unix epoch. It may jump.
    fn wall_ms(&self) -> i64;

    /// What `now` last gave on this core, for work on each record. It is only as fresh as the caller has made it, and
    /// a tenth of a second old at most unless the core stalls.
    fn recent(&self) -> Duration {
        self.now()
    }

    /// `wall_ms` as of `recent`. A jump may take that tenth of a second to show.
    fn recent_wall_ms(&self) -> i64 {
        self.wall_ms()
    }

    fn sleep(&self, time: Duration) -> impl Future<Output = ()>;
}

/// Gives `None`, and drops `work`, if it has not finished in time.
pub async fn timeout<T>(clock: &impl Clock, time: Duration, work: impl Future<Output = T>) -> Option<T> {
    let expiry = async {
        clock.sleep(time).await;
        None
    };
    future::or(async { Some(work.await) }, expiry).await
}

/// Starts each attempt once the last has failed or had its head start. Gives the first success, or else every error.
/// So a silent address does not hold up the rest (RFC 8305).
pub async fn first_success<T, E>(
    clock: &impl Clock,
    head_start: Duration,
    mut untried: impl ExactSizeIterator<Item: Future<Output = Result<T, E>>>,
) -> Result<T, Vec<E>> {
    let (mut pending, mut errors) = (FuturesUnordered::new(), Vec::new());
    loop {
        pending.extend(untried.next());
        let next = match untried.len() {
            0 => Some(pending.next().await),
            _ => timeout(clock, head_start, pending.next()).await,
        };
        match next {
            Some(Some(Ok(winner))) => return Ok(winner),
            Some(Some(Err(error))) => errors.push(error),
            Some(None) => return Err(errors),
            None => {}
        }
    }
}
