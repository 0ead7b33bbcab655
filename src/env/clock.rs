//! Time.

use std::time::Duration;

use futures_lite::future;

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
