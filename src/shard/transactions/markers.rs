//! Writes a prepared transaction's markers, following leaders as they move.

use std::rc::Rc;

use futures_util::future::join_all;
use tracing::warn;

use super::errands::{Task, retry_pause};
use crate::coordinator::transaction::Marking;
use crate::env::Env;
use crate::shard::Shard;
use crate::types::{ErrorCode, PartitionId};

const MARKERS_AT_ONCE: usize = 1024;
/// About a minute's worth. A failover takes far fewer.
const ROUNDS_PER_WARNING: u32 = 300;

impl<E: Env> Shard<E> {
    /// Gives `true` once all are committed, and `false` if the coordinator has gone.
    pub(super) async fn write_markers(self: &Rc<Self>, job: &Marking, is_lost: impl Fn() -> bool) -> bool {
        let (mut left, mut rounds) = (job.partitions.clone(), 0u32);
        loop {
            let mut failed = Vec::new();
            for some in left.chunks(MARKERS_AT_ONCE) {
                if is_lost() {
                    return false;
                }
                let verdicts = join_all(some.iter().map(|&id| self.send_errand(id, Task::Mark(job.marker)))).await;
                let refused = some.iter().zip(verdicts).filter_map(|(&id, verdict)| Some((id, verdict.err()?)));
                failed.extend(refused.filter(|&(id, code)| self.needs_marker(id, code)));
            }
            let Some(&(id, code)) = failed.first() else { return true };
            self.env.sleep(retry_pause(rounds)).await;
            rounds = rounds.wrapping_add(1);
            if rounds.is_multiple_of(ROUNDS_PER_WARNING) {
                warn!(transactional_id = ?job.id, "a transaction cannot end, since {} answers {code:?}", self.name_of(id));
            }
            left = failed.into_iter().map(|(id, _)| id).collect();
        }
    }

    /// A partition that knows a later epoch has seen this transaction end, and a deleted one has no readers.
    fn needs_marker(&self, id: PartitionId, refusal: ErrorCode) -> bool {
        refusal != ErrorCode::InvalidProducerEpoch && self.cluster().partition(id).is_some()
    }
}
