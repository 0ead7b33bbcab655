//! Exit codes. docs/commands.md promises them to scripts.

use std::io;
use std::process::ExitCode;

use super::output::{escape, note};
use crate::client::failure::Unreachable;

const FAILURE: u8 = 1;
/// The same as clap's.
const USAGE: u8 = 2;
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

/// A mistake in the arguments that clap cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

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
    ExitCode::from(match error {
        _ if error.is::<Usage>() => USAGE,
        _ if error.is::<Unreachable>() => UNREACHABLE,
        _ => FAILURE,
    })
}
