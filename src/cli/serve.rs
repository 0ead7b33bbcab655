//! `bobbin serve`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::Context;
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::{self, Loaded};
use crate::{runtime, server};

/// Lines past this many are dropped, since a reactor must not wait for a slow terminal or pipe.
const QUEUED_LOG_LINES: usize = 8192;

#[derive(clap::Args)]
#[command(after_help = "BOBBIN_LOG sets what is logged, as in `debug` or `info,bobbin::storage=debug`.")]
pub struct Args {
    /// A Kafka server.properties file. Without one, the broker listens on localhost:9092 and stores in ./bobbin-data.
    file: Option<PathBuf>,
    /// A setting that wins over the file. May be repeated.
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    runtime::keep_freed_memory();
    let Loaded { config, warnings } = config::load(args.file.as_deref(), &args.overrides)?;
    let _flush_at_exit = start_logging()?;
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    abort_on_panic();
    server::serve(config)
}

fn start_logging() -> anyhow::Result<WorkerGuard> {
    let filter = match std::env::var("BOBBIN_LOG") {
        Ok(wanted) if !wanted.is_empty() => wanted.parse().context("BOBBIN_LOG is not a list of levels")?,
        _ => Targets::new().with_default(LevelFilter::INFO),
    };
    // glommio warns about registered buffers, which we do not use.
    let filter: Targets = filter.with_target("glommio", LevelFilter::ERROR);
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(QUEUED_LOG_LINES).thread_name("log").finish(io::stderr());
    let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_ansi(io::stderr().is_terminal());
    tracing_subscriber::registry().with(lines).with(filter).init();
    Ok(guard)
}

/// No shard may die alone, whatever profile the binary was built with.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}
