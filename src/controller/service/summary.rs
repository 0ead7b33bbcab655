//! Logs the controller's notes. A restart changes each of a broker's partitions twice or more, over any number of
//! commands, so those lines are bounded by time and the rest are counted.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use tracing::{debug, info};

use super::Term;
use crate::controller::{Command, Note};
use crate::env::Env;

const PERIOD: Duration = Duration::from_secs(5);
/// In one period. Each reason has its own, so that a flood hides no rare one.
const LINES_PER_REASON: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Detail {
    /// Every partition is named, since an operator may need the list: its records are at risk, or it is being moved.
    Full,
    Bounded,
}

impl Detail {
    pub fn of(command: &Command) -> Self {
        match command {
            Command::Register(_)
            | Command::Unfence { .. }
            | Command::Retire(_)
            | Command::Fence { .. }
            | Command::ReplicasUnsynced { .. }
            | Command::AlterIsr { .. }
            | Command::ElectPreferred(_) => Self::Bounded,
            _ => Self::Full,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    Shown,
    /// The period now lasts until the summary is taken.
    FirstWithheld,
    Withheld,
}

#[derive(Default)]
pub(super) struct Summary {
    ends_at: Duration,
    changes_by_reason: BTreeMap<String, usize>,
    has_withheld: bool,
}

impl Summary {
    fn count(&mut self, reason: &str, now: Duration) -> Verdict {
        if !self.has_withheld && now >= self.ends_at {
            *self = Self { ends_at: now + PERIOD, ..Self::default() };
        }
        let changes = self.changes_by_reason.entry(reason.to_owned()).or_default();
        *changes += 1;
        if *changes <= LINES_PER_REASON {
            Verdict::Shown
        } else if std::mem::replace(&mut self.has_withheld, true) {
            Verdict::Withheld
        } else {
            Verdict::FirstWithheld
        }
    }

    fn into_withheld(self) -> impl Iterator<Item = (String, usize)> {
        let flooded = self.changes_by_reason.into_iter().filter(|&(_, changes)| changes > LINES_PER_REASON);
        flooded.map(|(reason, changes)| (reason, changes - LINES_PER_REASON))
    }
}

impl<E: Env> Term<E> {
    pub(super) fn log(self: &Rc<Self>, note: &Note, detail: Detail) {
        let reason = note.reason().filter(|_| detail == Detail::Bounded);
        let verdict = reason.map_or(Verdict::Shown, |reason| self.summary.borrow_mut().count(reason, self.env.now()));
        match verdict {
            Verdict::Shown => info!("{note}"),
            Verdict::FirstWithheld | Verdict::Withheld => debug!("{note}"),
        }
        if verdict == Verdict::FirstWithheld {
            let term = self.clone();
            self.spawn(async move {
                term.env.sleep(PERIOD).await;
                term.log_summary();
            });
        }
    }

    pub(super) fn log_summary(&self) {
        for (reason, changes) in self.summary.take().into_withheld() {
            info!("{changes} more changes of partitions, because {reason}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shows_all(summary: &mut Summary, reason: &str, now: Duration) -> bool {
        (0..LINES_PER_REASON).all(|_| summary.count(reason, now) == Verdict::Shown)
    }

    #[test]
    fn a_flood_is_counted_until_its_summary_and_hides_no_other_reason() {
        let mut summary = Summary::default();
        assert!(shows_all(&mut summary, "restart", Duration::ZERO));
        assert_eq!(summary.count("restart", Duration::ZERO), Verdict::FirstWithheld);
        assert_eq!(summary.count("restart", PERIOD), Verdict::Withheld);
        assert!(shows_all(&mut summary, "lag", PERIOD));
        assert_eq!(Vec::from_iter(summary.into_withheld()), [("restart".to_owned(), 2)]);
    }

    #[test]
    fn changes_that_are_spread_out_are_all_shown() {
        let mut summary = Summary::default();
        assert!((0..3).all(|period| shows_all(&mut summary, "lag", period * PERIOD)));
        assert_eq!(summary.into_withheld().count(), 0);
    }
}
