//! Time.

use std::time::Duration;

use futures_lite::future;

pub trait Clock {
    /// Monotonic time since an arbitrary start.
    fn now(&self) -> Duration;

    /// Milliseconds since the Unix epoch. It may jump.
    fn wall_ms(&self) -> i64;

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
