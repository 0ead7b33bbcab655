//! `bobbin serve`.

use std::path::PathBuf;

use crate::config::{self, Loaded};
use crate::{logging, runtime, server};

#[derive(clap::Args)]
#[command(after_help = "BOBBIN_LOG sets what is logged, as in `debug` or `info,bobbin::storage=debug`.")]
pub struct Args {
    /// A Kafka server.properties file. Without one, the broker listens on localhost:9092 and stores in ./bobbin-data.
    file: Option<PathBuf>,
    /// A setting that wins over the file and the KAFKA_* variables. May be repeated.
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    runtime::keep_freed_memory();
    runtime::keep_small_state_out_of_huge_pages();
    let Loaded { config, warnings } = config::load(args.file.as_deref(), &args.overrides)?;
    let _flush_at_exit = logging::start(config.logs_json)?;
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    abort_on_panic();
    server::serve(config)
}

/// No shard may die alone, whatever profile the binary was built with.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}
