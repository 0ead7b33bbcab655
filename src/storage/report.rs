//! What a store shows in the metrics.

use super::Store;
use crate::env::Env;
use crate::metrics::{Sheet, families};

impl<E: Env> Store<E> {
    pub(super) async fn timed<T>(&self, len: usize, synced_write: impl Future<Output = T>) -> T {
        let began = self.env.now();
        let outcome = self.precedence.write(&self.env, len, self.stalls.watch(synced_write)).await;
        self.sync_times.record(self.env.now() - began);
        outcome
    }

    pub fn report(&self, sheet: &mut Sheet) {
        let dir = self.root.to_string_lossy();
        sheet.time(&families::SYNC_SECONDS, [&dir], &self.sync_times);
        sheet.set(&families::LOG_DIR_FAILED, [&dir], self.failed.get());
        sheet.set(&families::LOG_DIR_FULL, [&dir], self.space.is_full());
        sheet.set(&families::LOG_DIR_STALLED, [&dir], self.stalls.is_stalled());
        sheet.add(&families::JOURNAL_BYTES, [&dir], self.committer.used_bytes());
        sheet.add(&families::CHECKPOINTS, [&dir], self.checkpointer.finished());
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
