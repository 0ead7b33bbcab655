//! What a store shows in the metrics.

use super::Store;
use crate::env::Env;
use crate::metrics::{Sheet, families};

impl<E: Env> Store<E> {
    pub fn report(&self, sheet: &mut Sheet) {
        let dir = self.root.to_string_lossy();
        self.report_health(&dir, sheet);
        sheet.add(&families::JOURNAL_BYTES, [&dir], self.committer.used_bytes());
        sheet.add(&families::CHECKPOINTS, [&dir], self.checkpoints.finished());
        self.cleaner.report(&dir, sheet);
    }
}
