//! `bobbin tune disk`.

mod advice;
mod probe;
mod scratch;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;

use self::probe::{Latency, Measured};
use self::scratch::Scratch;
use super::{output, verdict};
use crate::config::units;

#[derive(clap::Args)]
pub struct Args {
    /// A directory on the disk to measure. A broker that uses the disk is slowed meanwhile, and spoils the figures.
    dir: PathBuf,
    /// The most that the scratch file holds.
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = scratch_size)]
    size: u64,
    /// The longest that each of the four measurements takes.
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = units::positive_duration)]
    duration: Duration,
    /// Print JSON instead of tables.
    #[arg(long)]
    json: bool,
}

fn scratch_size(text: &str) -> Result<u64, String> {
    let least = probe::SMALLEST_FILE;
    Some(units::size(text)?).filter(|&size| size >= least).ok_or(format!("it must be at least {}MiB", least >> 20))
}

pub fn run(args: &Args) -> Result<()> {
    let scratch = Scratch::create(&args.dir, args.size)?;
    let measured = probe::measure(&scratch.file, args.size, args.duration)
        .with_context(|| format!("direct I/O failed in {}", args.dir.display()))?;
    let (suggestions, findings) = (advice::suggestions(&measured), advice::findings(&measured, scratch.is_in_memory));

    let document = json!({ "directory": args.dir.to_string_lossy(), "measured": measured, "suggestions": suggestions, "findings": findings });
    output::print(args.json, &document, || {
        let rows = suggestions.iter().map(|one| [one.setting.to_owned(), one.value.to_string(), one.reason.to_owned()]);
        vec![figures(&measured), output::table(["SETTING", "SUGGESTED", "WHY"], rows), findings.join("\n")]
    })?;
    verdict(findings.len())
}

fn figures(measured: &Measured) -> String {
    let rate = |mib: f64| format!("{mib:.0} MiB/s");
    let latency = |Latency { p50_us, p99_us, writes }| format!("p50 {p50_us} µs, p99 {p99_us} µs, of {writes} writes");
    let rows = [
        ("Synced 1 MiB writes, 8 at a time", rate(measured.write_mib_per_second)),
        ("1 MiB reads, 4 at a time", rate(measured.read_mib_per_second)),
        ("Synced 4 KiB write", latency(measured.sync)),
        ("The same, beside large writes", latency(measured.busy_sync)),
    ];
    output::table(["MEASUREMENT", "RESULT"], rows.map(|(name, result)| [name.to_owned(), result]))
}
