//! Salvages a partition of a stopped broker, and says what is lost.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, bail};

use crate::cli::output::{Output, Table, note, row};
use crate::storage::salvage::{Finding, Salvage, salvage};

const COLUMNS: [&str; 6] = ["file", "position", "bytes_dropped", "first_lost", "last_lost", "markers_restored"];

pub fn run(dir: &Path, is_dry_run: bool, out: Output) -> Result<()> {
    let dir = dir.canonicalize().with_context(|| format!("cannot read {}", dir.display()))?;
    let lock = File::open(dir.with_file_name(".lock"));
    let lock = lock.with_context(|| format!("{} is not a partition in a log directory", dir.display()))?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("a broker is using {}: stop it first", dir.display()),
        other => other.context("cannot lock the log directory")?,
    }
    let Salvage { offline_for, findings, next_offset, originals } =
        salvage(&dir, UNIX_EPOCH.elapsed()?.as_millis() as i64, !is_dry_run)?;
    let rows = findings.iter().map(|(path, Finding { position, bytes, lost, markers_restored })| {
        let (first, last) = match lost {
            Some(lost) if lost.is_empty() => (None, None),
            Some(lost) => (Some(lost.start.0), Some(lost.end.0 - 1)),
            None => (Some(next_offset.0), None),
        };
        row![path.to_string_lossy(), *position as u64, *bytes as u64, first, last, *markers_restored as u64]
    });
    out.show(Table::new(&COLUMNS, rows))?;
    if offline_for.is_none() && findings.is_empty() {
        note("The partition is whole. Nothing was changed.");
        return Ok(());
    }
    offline_for.into_iter().for_each(|why| note(format!("The partition is offline: {why}.")));
    note(format!("New records will start at offset {next_offset}. Any that had this offset or a later one are lost."));
    if is_dry_run {
        note("Nothing was changed.");
    } else {
        if originals.exists() {
            note(format!("The damaged files are kept in {}.", originals.display()));
        }
        note("Start the broker. If the partition then has no leader, run `bobbin partition recover`.");
    }
    Ok(())
}
