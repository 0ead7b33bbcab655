//! Moves one member a step towards its target.

use std::collections::BTreeSet;

use super::{Consumer, Member};
use crate::coordinator::group::answers::READ_ONLY;
use crate::coordinator::group::context::Context;
use crate::coordinator::group::records::{Current, Held, Progress, Record, flatten};
use crate::coordinator::group::{Denial, Name};
use crate::types::PartitionId;
use crate::types::planted::{Fault, is_planted};

impl Consumer {
    /// `owned` is what the member reports, if it does. Says whether anything changed.
    pub(super) fn reconcile(
        &mut self,
        cx: &mut Context,
        id: &Name,
        owned: Option<&BTreeSet<PartitionId>>,
    ) -> Result<bool, Denial> {
        let Some(next) = self.next_step(&self.members[id], owned) else { return Ok(false) };
        if cx.is_read_only() {
            // A member reports only once that it has let partitions go, unless it gets an error.
            return if self.members[id].current.progress == Progress::Revoking { Err(READ_ONLY) } else { Ok(false) };
        }
        self.write(cx, vec![Record::Current(id.clone(), Some(next))])?;
        Ok(true)
    }

    fn next_step(&self, member: &Member, owned: Option<&BTreeSet<PartitionId>>) -> Option<Current> {
        let Member { current, target, .. } = member;
        let may_own = |held: &Held| held.keys().any(|partition| owned.is_none_or(|owned| owned.contains(partition)));
        let is_in_epoch = current.epoch == self.target_epoch;
        match current.progress {
            Progress::Stable if is_in_epoch => return None,
            Progress::Waiting if is_in_epoch && !self.has_news_for(member) => return None,
            Progress::Revoking if may_own(&current.revoking) => return None,
            _ => {}
        }
        let is_target =
            |id: &PartitionId| target.get(&id.topic).is_some_and(|all| all.binary_search(&id.index).is_ok());
        let (mut assigned, revoking): (Held, Held) = current.assigned.iter().partition(|(id, _)| is_target(id));
        let previous_epoch = current.epoch;
        if may_own(&revoking) {
            let progress = Progress::Revoking;
            return Some(Current { epoch: current.epoch, previous_epoch, progress, assigned, revoking });
        }
        let mut progress = Progress::Stable;
        for partition in flatten(target).filter(|partition| !current.assigned.contains_key(partition)) {
            if self.is_free_for(member, &partition) {
                assigned.insert(partition, self.target_epoch);
            } else {
                progress = Progress::Waiting;
            }
        }
        Some(Current { epoch: self.target_epoch, previous_epoch, progress, assigned, revoking: Held::new() })
    }

    fn is_free_for(&self, member: &Member, partition: &PartitionId) -> bool {
        self.holders.get(partition).copied().unwrap_or(0) == u32::from(member.current.revoking.contains_key(partition))
            || is_planted(Fault::RevocationNotAwaited)
    }

    /// Whether a waiting member can take a partition now, or has none left to wait for.
    pub(super) fn has_news_for(&self, member: &Member) -> bool {
        let mut missing = flatten(&member.target).filter(|id| !member.current.assigned.contains_key(id)).peekable();
        missing.peek().is_none() || missing.any(|partition| self.is_free_for(member, &partition))
    }
}
