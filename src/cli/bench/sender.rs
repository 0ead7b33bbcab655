//! A connection whose requests the `writers` schedule.

use std::time::Instant;

use anyhow::Result;

use super::ledger::Ledger;
use super::link::Link;
use super::tally::Counts;

/// Told of each finished request: when it was due, and what it carried.
pub type Done<'a> = &'a mut dyn FnMut(Instant, Counts);

pub trait Sender: Send {
    fn link(&mut self) -> &mut Link;

    /// What it is doing, to go before an error.
    fn task(&self) -> String;

    fn queue(&mut self, due: Instant, timestamp: i64, ledger: Option<&mut Ledger>);

    /// Writes until all has gone or the socket is full.
    fn write(&mut self, done: Done) -> Result<()>;

    fn read(&mut self, done: Done) -> Result<()>;

    fn is_idle(&self) -> bool;

    /// It has queued all that it ever will.
    fn is_spent(&self) -> bool {
        false
    }
}
