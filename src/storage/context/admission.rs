//! Tells each log whether it takes batches, while its disk is full or hangs.

use std::rc::Rc;

use super::Context;
use crate::env::Env;
use crate::storage::log::Admission;
use crate::storage::space::Level;

const LOGS_PER_TURN: usize = 256;

impl<E: Env> Context<E> {
    /// Knows of a full disk at once, before the logs have been told.
    pub fn admission(&self, is_internal: bool) -> Admission {
        match self.space.level() {
            _ if self.stalls.is_stalled() || self.space.has_stuck_writes() => Admission::Stuck,
            Level::Enough => Admission::Open,
            Level::Low if is_internal => Admission::Open,
            Level::Low | Level::Exhausted => Admission::Refusing,
        }
    }

    pub(super) async fn publish_admission_forever(self: Rc<Self>) {
        let current = || [false, true].map(|is_internal| self.admission(is_internal));
        loop {
            self.until_health(|| current() != self.published.get()).await;
            self.published.set(current());
            for some in self.all_logs().chunks(LOGS_PER_TURN) {
                for log in some {
                    if log.set_admission(self.published.get()[usize::from(log.is_internal)]) && !log.is_deleted() {
                        self.events.availability_changed(log);
                    }
                }
                self.env.yield_now().await;
            }
        }
    }
}
