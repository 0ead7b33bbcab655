//! The process's log: its format, and its levels, which can change while it runs.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::sync::OnceLock;

use anyhow::Context;
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, fmt, reload};

/// Kafka's name for the level of every target that has none of its own.
pub const ROOT: &str = "root";
/// Lines past this many are dropped, since a reactor must not wait for a slow terminal or pipe.
const QUEUED_LINES: usize = 8192;
const MAX_TARGETS: usize = 256;
const PARTS: [&str; 11] =
    ["api", "audit", "controller", "coordinator", "node", "runtime", "security", "server", "shard", "storage", "slow"];

static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();

/// Dropping the guard writes the last lines.
pub fn start(as_json: bool) -> anyhow::Result<WorkerGuard> {
    let filter = match std::env::var("BOBBIN_LOG") {
        Ok(wanted) if !wanted.is_empty() => wanted.parse().context("BOBBIN_LOG is not a list of levels")?,
        _ => Targets::new().with_default(LevelFilter::INFO),
    };
    // glommio warns about registered buffers, which we do not use.
    let (filter, handle) = reload::Layer::new(filter.with_target("glommio", LevelFilter::ERROR));
    FILTER.get_or_init(|| handle);
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(QUEUED_LINES).thread_name("log").finish(io::stderr());
    let lines = fmt::layer().with_writer(writer).with_ansi(!as_json && io::stderr().is_terminal());
    let lines = if as_json { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
    tracing_subscriber::registry().with(filter).with(lines).init();
    Ok(guard)
}

fn own_levels() -> BTreeMap<String, LevelFilter> {
    let filter = FILTER.get().and_then(reload::Handle::clone_current).unwrap_or_default();
    let root = (ROOT.to_owned(), filter.default_level().unwrap_or(LevelFilter::OFF));
    filter.into_iter().chain([root]).collect()
}

/// Of the targets that have one, and of the broker's parts. Each is also spelt with dots, because `kafka-configs.sh`
/// changes only loggers that are listed, and takes no name with a colon.
pub fn levels() -> BTreeMap<String, String> {
    let mut levels = own_levels();
    let inherited = *levels.get("bobbin").unwrap_or(&levels[ROOT]);
    PARTS.iter().for_each(|part| _ = levels.entry(format!("bobbin::{part}")).or_insert(inherited));
    let spelt = levels.into_iter().flat_map(|(target, level)| [(target.replace("::", "."), level), (target, level)]);
    spelt.map(|(target, level)| (target, level.to_string().to_uppercase())).collect()
}

/// All or nothing. A target without a level inherits again.
pub fn change<'a>(
    changes: impl Iterator<Item = (&'a str, Option<&'a str>)>,
    validate_only: bool,
) -> Result<(), String> {
    let mut levels = own_levels();
    for (target, level) in changes {
        let is_path = target.len() <= 100 && target.chars().all(|c| c.is_ascii_alphanumeric() || "_:.".contains(c));
        let target = target.replace('.', "::");
        if !is_path || !(target == ROOT || target.split("::").next() == Some("bobbin") || levels.contains_key(&target))
        {
            return Err(format!("A logger is {ROOT}, bobbin or one of its parts, such as bobbin::storage."));
        }
        let bad_level = |_| format!("The level of {target} must be OFF, FATAL, ERROR, WARN, INFO, DEBUG or TRACE.");
        match level.map(str::trim) {
            None if target == ROOT => return Err(format!("The level of {ROOT} cannot be removed.")),
            None => levels.remove(&target),
            Some(level) if level.eq_ignore_ascii_case("FATAL") => levels.insert(target, LevelFilter::ERROR),
            Some(level) => levels.insert(target.clone(), level.parse().map_err(bad_level)?),
        };
        if levels.len() > MAX_TARGETS {
            return Err(format!("At most {MAX_TARGETS} loggers can have levels of their own."));
        }
    }
    let root = levels.remove(ROOT).expect("it cannot be removed");
    let filter = Targets::new().with_default(root).with_targets(levels);
    let handle = FILTER.get().filter(|_| !validate_only);
    handle.map_or(Ok(()), |handle| handle.reload(filter)).map_err(|why| why.to_string())
}
