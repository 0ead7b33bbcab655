//! The units that I/O is made of. A crash or an error can come before any of them.

use std::fmt;
use std::panic::Location;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Op {
    Open,
    Read,
    List,
    Create,
    CreateDir,
    Write,
    Allocate,
    Truncate,
    Rename,
    Remove,
    Sync(Site),
    /// A sync within `in_bulk`, and the end of that.
    Defer(Site),
    SyncDeferred,
}

impl Op {
    /// A crash before a step that changes nothing is the same as one before the next step that does.
    pub fn changes_drive(self) -> bool {
        !matches!(self, Self::Open | Self::Read | Self::List | Self::Defer(_))
    }
}

/// A call that syncs, for one kind of file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Site {
    pub call: &'static Location<'static>,
    pub kind: &'static str,
}

/// Two syncs that only a move reaches: one as a replica leaves, and one as recovery chooses between two copies.
pub const OF_MOVES: [&str; 2] = ["sync_dir(&cx.root)", "if_present(env.sync_dir(&checkpoints)"];

impl Site {
    pub fn source_line(&self) -> String {
        let source = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(self.call.file())).unwrap();
        source.lines().nth(self.call.line() as usize - 1).unwrap().to_owned()
    }
}

impl fmt::Debug for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{} ({})", self.call.file(), self.call.line(), self.kind)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub time: Duration,
    pub op: Op,
    pub path: Rc<Path>,
    pub position: u64,
}

impl Step {
    pub fn kind(&self) -> &'static str {
        kind_of(&self.path)
    }
}

pub fn kind_of(path: &Path) -> &'static str {
    const KINDS: [&str; 13] = [
        ".cleaned",
        ".log",
        "index",
        ".journal",
        "/journal",
        "base.checkpoint",
        ".checkpoint",
        ".states",
        "partition.metadata",
        "meta.properties",
        "quorum.wal",
        "snapshot",
        "metadata-0",
    ];
    let path = path.to_str().unwrap();
    let path = path.strip_suffix(".tmp").unwrap_or(path);
    let other = || if path[1..].contains('/') { "partition directory" } else { "log directory" };
    KINDS.into_iter().find(|kind| path.ends_with(kind)).unwrap_or_else(other)
}
