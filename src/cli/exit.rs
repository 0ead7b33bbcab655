//! Exit codes, beside clap's own 2. docs/commands.md promises them to scripts.

use std::io;
use std::process::ExitCode;

use super::output::{escape, note};
use crate::client::failure::Unreachable;

const FAILURE: u8 = 1;
const NO: u8 = 3;
const UNREACHABLE: u8 = 4;

pub const HELP: &str = "Exit codes:
  0  Done, or the answer is yes
  1  Failed
  2  The command line is wrong
  3  The answer is no: unhealthy, not safe to stop, not finished, or damaged
  4  A broker could not be reached";

/// A check ran to its end, and the answer is no.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct No(pub String);

/// The reader of a stream has left, as `head` does. That is no failure.
#[derive(Debug, thiserror::Error)]
#[error("the output was closed")]
struct ReaderLeft;

pub fn output_error(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => ReaderLeft.into(),
        _ => anyhow::Error::new(error).context("cannot write the output"),
    }
}

/// Says what went wrong, if anything did.
pub fn conclude(outcome: anyhow::Result<()>) -> ExitCode {
    let Some(error) = outcome.err().filter(|error| !error.is::<ReaderLeft>()) else { return ExitCode::SUCCESS };
    if error.is::<No>() {
        note(error);
        return NO.into();
    }
    format!("error: {error:#}").split('\n').for_each(|line| note(escape(line)));
    ExitCode::from(if error.is::<Unreachable>() { UNREACHABLE } else { FAILURE })
}
