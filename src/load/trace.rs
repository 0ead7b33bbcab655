//! Every request's time and latency, for setting beside what else happened during a run.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Traced {
    pub due: Instant,
    pub latency: Duration,
    /// Of a produce.
    pub partition: Option<i32>,
}

pub struct TraceFile(BufWriter<File>);

impl TraceFile {
    /// Before the run, so that a bad path wastes none.
    pub fn create(path: &Path) -> Result<Self> {
        Ok(Self(BufWriter::new(File::create(path).with_context(|| format!("--trace {}", path.display()))?)))
    }

    /// After the run, so that it costs the run no I/O.
    pub fn write(mut self, mut requests: Vec<Traced>) -> Result<()> {
        requests.sort_unstable();
        let (now, unix_now) = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed()?);
        let line = |Traced { due, latency, partition }| {
            write!(self.0, "{} {}", (unix_now - (now - due)).as_micros(), latency.as_micros())?;
            match partition {
                Some(partition) => writeln!(self.0, " {partition}"),
                None => writeln!(self.0),
            }
        };
        requests.into_iter().try_for_each(line).and_then(|()| self.0.flush()).context("writing the --trace")
    }
}
