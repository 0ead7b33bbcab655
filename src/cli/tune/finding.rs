//! What a check says, and the writes that would settle it.

use std::path::PathBuf;

use serde::Serialize;

use super::host::Host;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// A finding that `apply` changes.
    Change,
    /// A finding that only the operator can settle.
    Manual,
    /// Worth knowing, but no fault.
    Note,
    /// The host does not show it, as in most virtual machines.
    Unknown,
}

#[derive(Serialize)]
pub struct Item {
    pub check: &'static str,
    pub subject: String,
    pub status: Status,
    pub current: String,
    pub wanted: String,
    pub reason: &'static str,
    pub changes: Vec<Change>,
}

impl Item {
    /// All is well, until one of the methods below says otherwise.
    pub fn new(check: &'static str, subject: impl ToString, current: impl ToString, reason: &'static str) -> Self {
        let (subject, current) = (subject.to_string(), current.to_string());
        Self { check, subject, status: Status::Ok, current, wanted: String::new(), reason, changes: Vec::new() }
    }

    pub fn unknown(check: &'static str, subject: impl ToString) -> Self {
        Self { status: Status::Unknown, ..Self::new(check, subject, "not shown", "This host does not show it.") }
    }

    /// Has no effect if there is nothing to change.
    pub fn change(self, wanted: impl ToString, changes: impl IntoIterator<Item = Change>) -> Self {
        let changes = Vec::from_iter(changes);
        if changes.is_empty() { self } else { Self { changes, ..self.flag_if(true, Status::Change, wanted) } }
    }

    pub fn flag_if(self, applies: bool, status: Status, wanted: impl ToString) -> Self {
        if applies { Self { status, wanted: wanted.to_string(), ..self } } else { self }
    }

    pub fn is_finding(&self) -> bool {
        matches!(self.status, Status::Change | Status::Manual)
    }
}

#[derive(Clone, Serialize)]
pub struct Change {
    pub path: PathBuf,
    pub from: String,
    pub to: String,
}

impl Change {
    /// `None` if the setting has that value already, or does not exist.
    pub fn to(host: &Host, path: impl Into<PathBuf>, to: impl ToString) -> Option<Self> {
        let (path, to) = (path.into(), to.to_string());
        host.value(&path).filter(|from| *from != to).map(|from| Self { path, from, to })
    }
}

/// A change, once it has been tried or skipped for a dry run.
#[derive(Serialize)]
pub struct Attempt {
    #[serde(flatten)]
    pub change: Change,
    pub written: bool,
    pub error: Option<String>,
}

impl Attempt {
    pub fn make(host: &Host, change: Change, dry_run: bool) -> Self {
        let error = (!dry_run).then(|| host.write(&change.path, &change.to).err()).flatten();
        Self { change, written: !dry_run && error.is_none(), error: error.map(|error| error.to_string()) }
    }
}
