//! `bobbin log`: segment files, read directly. Only a salvage changes any.

mod dump;
mod salvage;
mod segment;
mod verify;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::output::Output;
use crate::storage::segment_base;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Output,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print a line for each batch.
    Dump {
        /// Segment files, partitions' directories or log directories.
        #[arg(value_name = "PATH", required = true)]
        paths: Vec<PathBuf>,
        /// Print each record too.
        #[arg(long)]
        records: bool,
    },
    /// Check checksums, records, the order of offsets and the offset index.
    Verify {
        /// Segment files, partitions' directories or log directories.
        #[arg(value_name = "PATH", required = true)]
        paths: Vec<PathBuf>,
    },
    /// Bring back a damaged partition that has no other replica, without the batches that cannot be read.
    ///
    /// The broker must have been stopped cleanly. The damaged files are kept beside the partition's directory.
    Salvage {
        /// The partition's directory.
        #[arg(value_name = "DIRECTORY")]
        dir: PathBuf,
        /// Say what would be lost, and change nothing.
        #[arg(long)]
        dry_run: bool,
    },
}

pub fn run(Args { output, command }: Args) -> Result<()> {
    match command {
        Command::Dump { paths, records } => dump::run(&segments(&paths)?, records, output),
        Command::Salvage { dir, dry_run } => salvage::run(&dir, dry_run, output),
        Command::Verify { paths } => verify::run(&segments(&paths)?, output),
    }
}

fn segments(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut segments = Vec::new();
    for path in paths {
        let unreadable = || format!("cannot read {}", path.display());
        if path.metadata().with_context(unreadable)?.is_dir() {
            let found = segments_under(path, 1).with_context(unreadable)?;
            ensure!(!found.is_empty(), "there is no segment in {}", path.display());
            segments.extend(found);
        } else {
            let is_index = path.extension().is_some_and(|extension| extension.as_encoded_bytes().ends_with(b"index"));
            ensure!(!is_index, "{} is an index; name the .log file beside it", path.display());
            segments.push(path.clone());
        }
    }
    Ok(segments)
}

/// In order of their names, which within a partition is that of their offsets.
fn segments_under(directory: &Path, depth: u8) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in directory.read_dir()? {
        let path = entry?.path();
        if base_offset(&path).is_some() {
            found.push(path);
        } else if depth > 0 && path.is_dir() && topic_of(&path).is_some() {
            found.extend(segments_under(&path, depth - 1)?);
        }
    }
    found.sort();
    Ok(found)
}

fn base_offset(segment: &Path) -> Option<i64> {
    segment_base(segment.file_name()?.to_str()?).map(|base| base.0)
}

fn topic_of(partition_directory: &Path) -> Option<&str> {
    let (topic, index) = partition_directory.file_name()?.to_str()?.rsplit_once('-')?;
    index.parse::<u32>().is_ok().then_some(topic)
}
