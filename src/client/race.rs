//! Trying several addresses, so that a silent one does not hold up the rest.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};

/// How long an attempt runs alone, as in RFC 8305.
const HEAD_START: Duration = Duration::from_millis(250);

/// Starts on each candidate once the last has failed or had its head start, and gives the first success. Attempts that
/// lose run on until their own time is up.
pub(super) fn first_success<C: Send + 'static, T: Send + 'static>(
    candidates: impl IntoIterator<Item = C>,
    attempt: impl Fn(C) -> Result<T> + Send + Sync + 'static,
) -> Result<T> {
    let (attempt, (sender, outcomes), mut failures) = (Arc::new(attempt), mpsc::channel(), Vec::new());
    let mut succeeded = |outcome: Result<T>| outcome.map_err(|error| failures.push(format!("{error:#}"))).ok();
    for candidate in candidates {
        let (attempt, sender) = (attempt.clone(), sender.clone());
        thread::Builder::new().spawn(move || _ = sender.send(attempt(candidate)))?;
        if let Some(winner) = outcomes.recv_timeout(HEAD_START).ok().and_then(&mut succeeded) {
            return Ok(winner);
        }
    }
    drop(sender);
    if let Some(winner) = outcomes.iter().find_map(succeeded) {
        return Ok(winner);
    }
    failures.dedup();
    bail!("{}", failures.join("; "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_attempt_that_never_ends_does_not_hide_a_later_success() {
        let attempt = |number| match number {
            0 => loop {
                thread::park();
            },
            1 => bail!("refused"),
            _ => Ok(number),
        };
        assert_eq!(first_success(0..3, attempt).unwrap(), 2);
    }

    #[test]
    fn every_failure_is_named() {
        let error =
            first_success(["a", "b"], |name| -> Result<()> { bail!("{name} refused") }).unwrap_err().to_string();
        assert!(error.contains("a refused") && error.contains("b refused"), "{error}");
    }
}
