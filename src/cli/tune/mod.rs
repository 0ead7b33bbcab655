//! `bobbin tune`: what on a host costs the broker latency or throughput. tuning/README.md is the guide.

mod change;
mod checks;
mod cpus;
mod devices;
mod disk;
mod finding;
mod host;
mod output;
mod saved;
mod site;

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use self::host::Host;
use self::site::{Profile, Site};
use super::exit::No;

const EXIT_CODES: &str = "Exit codes: 0 all is well, 1 failure, 2 wrong usage, 3 there are findings.";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Report, with reasons, what on this host costs latency or throughput. Changes nothing.
    #[command(after_help = EXIT_CODES)]
    Check {
        #[command(flatten)]
        common: Common,
        /// What to tune for.
        #[arg(long, value_enum, default_value_t)]
        profile: Profile,
    },
    /// Change the kernel's settings until the next boot, after saving the old values.
    #[command(after_help = EXIT_CODES)]
    Apply {
        #[command(flatten)]
        common: Common,
        /// What to tune for.
        #[arg(long, value_enum, default_value_t)]
        profile: Profile,
        #[command(flatten)]
        writing: Writing,
    },
    /// Put back the values from before the first `apply`.
    #[command(after_help = EXIT_CODES)]
    Revert {
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        writing: Writing,
    },
    /// Measure a directory with direct, synced I/O, and suggest settings.
    #[command(after_help = EXIT_CODES)]
    Disk(disk::Args),
}

#[derive(clap::Args)]
pub struct Common {
    /// The broker's server.properties, for its directories and shard CPUs. `revert` needs none.
    file: Option<PathBuf>,
    /// A directory that stands in for /, with sys and proc in it.
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
    /// Print JSON instead of a table.
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Writing {
    /// Show what would be written, and write nothing.
    #[arg(long)]
    dry_run: bool,
    /// Where the old values are kept [default: /var/lib/bobbin-tune/saved.json, below --root]
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
}

impl Writing {
    fn state_file(&self, host: &Host) -> PathBuf {
        self.state.clone().unwrap_or_else(|| host.locate("/var/lib/bobbin-tune/saved.json"))
    }
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Check { common, profile } => check(&common, profile),
        Command::Apply { common, profile, writing } => change::apply(&common, profile, &writing),
        Command::Revert { common, writing } => change::revert(&common, &writing),
        Command::Disk(args) => disk::run(&args),
    }
}

fn verdict(findings: usize) -> Result<()> {
    if findings == 0 { Ok(()) } else { Err(No(format!("Findings: {findings}.")).into()) }
}

fn check(common: &Common, profile: Profile) -> Result<()> {
    let host = Host::open(&common.root)?;
    let items = checks::all(&Site::survey(&host, common.file.as_deref(), profile)?);
    let findings = items.iter().filter(|item| item.is_finding()).count();
    let document = json!({ "profile": profile, "findings": findings, "checks": items });
    output::print(common.json, &document, || {
        let fixable = items.iter().filter(|item| !item.changes.is_empty()).count();
        let summary = match findings {
            0 => "No findings.".to_owned(),
            _ => format!("`bobbin tune apply` settles {fixable} of the findings."),
        };
        vec![output::items(&items), output::reasons(&items), summary]
    })?;
    verdict(findings)
}
