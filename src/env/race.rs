//! Trying several addresses, so that a silent one does not hold up the rest (RFC 8305).

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::{Clock, timeout};

/// Starts each attempt once the last has failed or had its head start. Gives the first success, or else every error.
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
