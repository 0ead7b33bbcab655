//! The topics that were created or deleted lately, so that a pattern need not be matched against all the others again.

use std::collections::VecDeque;

use super::Name;

const REMEMBERED: usize = 256;

#[derive(Default)]
pub struct TopicNames {
    changes: u64,
    /// The last changes, one for each version.
    changed: VecDeque<Name>,
}

impl TopicNames {
    /// Rises with each change, from 1.
    pub fn version(&self) -> u64 {
        self.changes + 1
    }

    pub fn note<'a>(&mut self, mut names: impl Iterator<Item = &'a Name>) {
        for name in names.by_ref().take(REMEMBERED) {
            self.changed.drain(..self.changed.len().saturating_sub(REMEMBERED - 1));
            self.changed.push_back(name.clone());
            self.changes += 1;
        }
        if names.next().is_some() {
            self.note_all();
        }
    }

    /// For a change that may concern any topic.
    pub fn note_all(&mut self) {
        (self.changes, self.changed) = (self.changes + 1, VecDeque::new());
    }

    /// `None` if they are not all known.
    pub fn changed_since(&self, version: u64) -> Option<Vec<Name>> {
        let known = self.changed.len().checked_sub((self.version() - version) as usize)?;
        Some(self.changed.range(known..).cloned().collect())
    }
}
