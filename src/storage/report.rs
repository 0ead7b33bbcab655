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
        self.scrubber.report(&dir, sheet);
        let agendas = self.compactions.iter().map(|agenda| ("compaction", agenda));
        for (work, agenda) in agendas.chain([("retention", &self.expiries)]) {
            let (due, failing) = agenda.census(self.env.wall_ms());
            sheet.add(&families::CLEANER_DUE, [work], due);
            sheet.add(&families::CLEANER_FAILING, [work], failing);
        }
        sheet.add(&families::COMPACTIONS_RUNNING, [], self.compactions_run.get().0 - self.compactions_run.get().1);
        sheet.add(&families::COMPACTIONS, [], self.compactions_run.get().1);
    }
}
