//! One row of the table, and the shorthand in which rows are written.

use std::ops::{Bound, RangeBounds};

use super::kind::{Kind, Width, items};
use super::report::quote;

/// No protocol version can return a longer string.
const MAX_VALUE_BYTES: usize = i16::MAX as usize;

#[derive(Clone, Debug, Default)]
pub struct Setting {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<String>,
    pub status: Status,
    pub meaning: &'static str,
    /// The topic setting that falls back to this one, and the factor that converts to its unit.
    pub topic: Option<(&'static str, i64)>,
    /// Whether AlterConfigs can change it, for one broker or for all.
    pub is_dynamic: bool,
    /// Whether it changes for one broker only, and has no default for all.
    pub is_per_broker: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Status {
    #[default]
    Works,
    /// Checked and accepted.
    NoEffect(Reason),
    /// Asks for the named thing, which must not be ignored. Only the default, or an empty value, is accepted.
    Refused(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Coordinators,
    Streamed,
    Links,
    Limits,
    Monitoring,
    Tiering,
    Synced,
    Internals,
    Obsolete,
}

impl Reason {
    /// Completes "no effect".
    pub fn text(self) -> &'static str {
        match self {
            Self::Coordinators => "in this version, which has no share groups, streams groups or two-phase commit",
            Self::Streamed => "because leaders stream batches to their followers",
            Self::Links => "because nodes batch, time and retry their exchanges by themselves",
            Self::Limits => "in this version, which lacks this limit or this kind of authentication",
            Self::Monitoring => "because metrics are served to Prometheus, which chooses its own windows",
            Self::Tiering => "without tiered storage",
            Self::Synced => "because ack.durability alone decides when a write is synced",
            Self::Internals => "outside Kafka's JVM implementation",
            Self::Obsolete => "without ZooKeeper, or since Kafka 4",
        }
    }
}

/// Why a value is not accepted, in words that follow the key's name.
pub type Objection = String;

impl Setting {
    /// The canonical form of `text`. A refused value is never quoted, since it may be a secret.
    pub fn check(&self, text: &str) -> Result<String, Objection> {
        if text.len() > MAX_VALUE_BYTES {
            return Err(format!("is {} bytes long, but must be at most {MAX_VALUE_BYTES}", text.len()));
        }
        let Some(value) = self.kind.canonical(text) else {
            return Err(format!("is {}, but must be {}", quote(text.trim()), self.kind.allowed()));
        };
        match self.status {
            Status::Refused(what) if items(&value).any(|item| Some(item) != self.default.as_deref()) => {
                Err(format!("asks for {what}, which bobbin does not have; remove it"))
            }
            _ => Ok(value),
        }
    }

    pub fn or(mut self, special: i64) -> Self {
        if let Kind::Whole { or, .. } = &mut self.kind {
            *or = Some(special);
        }
        self
    }

    pub fn means(self, meaning: &'static str) -> Self {
        Self { meaning, ..self }
    }

    pub fn topic(self, name: &'static str) -> Self {
        self.topic_times(name, 1)
    }

    pub fn topic_times(self, name: &'static str, factor: i64) -> Self {
        Self { topic: Some((name, factor)), is_dynamic: factor == 1, ..self }
    }

    pub fn dynamic(self) -> Self {
        Self { is_dynamic: true, ..self }
    }

    pub fn dynamic_per_broker(self) -> Self {
        Self { is_per_broker: true, ..self.dynamic() }
    }

    pub fn no_effect(self, reason: Reason) -> Self {
        Self { status: Status::NoEffect(reason), ..self }
    }

    pub fn refused(self, what: &'static str) -> Self {
        Self { status: Status::Refused(what), ..self }
    }
}

pub fn of(kind: Kind, name: &'static str, default: impl Into<Option<&'static str>>) -> Setting {
    let default = default.into().map(str::to_owned);
    Setting { name, kind, default, ..Setting::default() }
}

pub fn flag(name: &'static str, default: bool) -> Setting {
    of(Kind::Bool, name, if default { "true" } else { "false" })
}

pub fn text(name: &'static str, default: impl Into<Option<&'static str>>) -> Setting {
    of(Kind::Text, name, default)
}

pub fn list(name: &'static str, default: impl Into<Option<&'static str>>) -> Setting {
    of(Kind::List, name, default)
}

pub fn class(name: &'static str, default: impl Into<Option<&'static str>>) -> Setting {
    of(Kind::Class, name, default)
}

pub fn double(name: &'static str, default: &'static str) -> Setting {
    of(Kind::Double { min: f64::MIN, max: f64::MAX }, name, default)
}

pub fn short(name: &'static str, default: impl Into<Option<i64>>, range: impl RangeBounds<i64>) -> Setting {
    whole(Width::Short, i16::MAX.into(), name, default.into(), range)
}

pub fn int(name: &'static str, default: impl Into<Option<i64>>, range: impl RangeBounds<i64>) -> Setting {
    whole(Width::Int, i32::MAX.into(), name, default.into(), range)
}

pub fn long(name: &'static str, default: impl Into<Option<i64>>, range: impl RangeBounds<i64>) -> Setting {
    whole(Width::Long, i64::MAX, name, default.into(), range)
}

/// An open end of `range` reaches as far as the type does.
fn whole(width: Width, widest: i64, name: &'static str, default: Option<i64>, range: impl RangeBounds<i64>) -> Setting {
    let end = |bound: Bound<&i64>, open| match bound {
        Bound::Included(&end) => end,
        Bound::Excluded(_) => panic!("the range of {name} must include its ends"),
        Bound::Unbounded => open,
    };
    let (min, max) = (end(range.start_bound(), -widest - 1), end(range.end_bound(), widest));
    let kind = Kind::Whole { width, min, max, or: None };
    Setting { default: default.map(|n| n.to_string()), ..of(kind, name, None) }
}
