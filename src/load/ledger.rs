//! In an end-to-end run, what has been sent to each partition and not yet read back.
//!
//! One connection feeds a partition, so batches must come back in the order sent. That finds each one's send time
//! without a stamp in the payload, whatever the codec or the acks.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

struct Sent {
    due: Instant,
    variant: u8,
}

/// Indexed by partition.
pub struct Ledger {
    partitions: Vec<VecDeque<Sent>>,
    outstanding: usize,
}

impl Ledger {
    pub fn new(partitions: usize) -> Self {
        Self { partitions: (0..partitions).map(|_| VecDeque::new()).collect(), outstanding: 0 }
    }

    pub fn sent(&mut self, partition: i32, variant: u8, due: Instant) {
        self.partitions[partition as usize].push_back(Sent { due, variant });
        self.outstanding += 1;
    }

    /// Gives the time when the batch was due to be sent.
    pub fn received(&mut self, partition: i32, variant: Option<u8>) -> Result<Instant> {
        let sent = self.partitions[partition as usize].pop_front().context("this run did not send it")?;
        ensure!(Some(sent.variant) == variant, "it is not the batch that was sent next");
        self.outstanding -= 1;
        Ok(sent.due)
    }

    pub fn awaits(&self, partition: i32) -> bool {
        !self.partitions[partition as usize].is_empty()
    }

    pub fn is_settled(&self) -> bool {
        self.outstanding == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_or_doubled_batch_is_noticed() {
        let (mut ledger, due) = (Ledger::new(2), Instant::now());
        ledger.sent(0, 1, due);
        assert_eq!(ledger.received(0, Some(1)).unwrap(), due);
        assert!(ledger.is_settled());
        assert!(ledger.received(0, Some(1)).is_err());

        ledger.sent(1, 1, due);
        ledger.sent(1, 2, due);
        assert!(ledger.received(1, Some(2)).is_err());
    }
}
