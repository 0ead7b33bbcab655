//! Finds where two logs part, from their leader epochs (KIP-101 and KIP-279).
//!
//! One leader writes all of an epoch, so two logs that have a record at the same offset in the same epoch agree up to it.

use crate::types::{LeaderEpoch, LogEnd, Offset};

/// The epochs that wrote to a log, each with its first offset, and that log's end.
#[derive(Clone, Copy)]
pub struct History<'a> {
    pub epochs: &'a [(LeaderEpoch, Offset)],
    pub end: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Prefix,
    /// The leader's last epoch that is not after the follower's, and where it ends.
    Diverged(LogEnd),
    /// All that the follower has is older than what the leader remembers, which begins here.
    Forgotten(Offset),
}

impl History<'_> {
    /// The last epoch that is not after `epoch`, and the offset at which a later one starts or would start.
    pub fn end_of(&self, epoch: LeaderEpoch) -> LogEnd {
        let (up_to, later) = self.epochs.split_at(self.epochs.partition_point(|&(known, _)| known <= epoch));
        LogEnd { epoch: up_to.last().map(|&(known, _)| known), offset: later.first().map_or(self.end, |next| next.1) }
    }

    /// On a leader.
    pub fn compare(&self, follower: LogEnd) -> Comparison {
        let Some(last) = follower.epoch else {
            return if follower.offset <= self.end { Comparison::Prefix } else { Comparison::Forgotten(self.end) };
        };
        match self.end_of(last) {
            LogEnd { epoch: None, offset } => Comparison::Forgotten(offset),
            own if own.epoch < follower.epoch || own.offset < follower.offset => Comparison::Diverged(own),
            _ => Comparison::Prefix,
        }
    }

    /// Where a follower that has diverged must end. If it lacks the leader's epoch, what is left must be compared again.
    pub fn shared_with(&self, leader: LogEnd) -> LogEnd {
        let own = leader.epoch.map_or(leader, |epoch| self.end_of(epoch));
        LogEnd { offset: own.offset.min(leader.offset), ..own }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A log, as the epoch of each record.
    fn with_history<T>(log: &[i32], look: impl FnOnce(History<'_>) -> T) -> T {
        let mut epochs: Vec<_> = log.iter().zip(0..).map(|(&epoch, at)| (LeaderEpoch(epoch), Offset(at))).collect();
        epochs.dedup_by_key(|entry| entry.0);
        look(History { epochs: &epochs, end: Offset(log.len() as i64) })
    }

    /// What the follower keeps, and how often it had to cut.
    fn reconcile(leader: &[i32], mut follower: Vec<i32>) -> (Vec<i32>, usize) {
        for cuts in 0.. {
            let end =
                LogEnd { epoch: follower.last().copied().map(LeaderEpoch), offset: Offset(follower.len() as i64) };
            let cut = match with_history(leader, |history| history.compare(end)) {
                Comparison::Prefix => return (follower, cuts),
                Comparison::Diverged(end) => with_history(&follower, |history| history.shared_with(end).offset),
                Comparison::Forgotten(start) => start,
            };
            assert!(cut < end.offset, "a cut that removes nothing would be repeated for ever");
            follower.truncate(cut.0 as usize);
        }
        unreachable!()
    }

    #[test]
    fn an_epoch_ends_where_the_next_known_one_starts() {
        let ends = [0, 2, 3, 4, 9].map(|epoch| with_history(&[2, 2, 4], |history| history.end_of(LeaderEpoch(epoch))));
        let ends = ends.map(|end| (end.epoch.map(|epoch| epoch.0), end.offset.0));
        assert_eq!(ends, [(None, 0), (Some(2), 2), (Some(2), 2), (Some(4), 3), (Some(4), 3)]);
    }

    #[test]
    fn a_follower_that_is_only_behind_cuts_nothing() {
        assert_eq!(reconcile(&[1, 1, 2, 2], vec![1, 1, 2]), (vec![1, 1, 2], 0));
    }

    #[test]
    fn a_shorter_log_can_have_diverged_too() {
        assert_eq!(reconcile(&[1, 2, 2, 2], vec![1, 1]), (vec![1], 1));
    }

    #[test]
    fn a_follower_that_lacks_the_leaders_epoch_asks_again() {
        assert_eq!(reconcile(&[0, 2, 2, 4], vec![0, 1, 1, 3]), (vec![0], 2));
    }

    #[test]
    fn a_log_older_than_the_leaders_memory_is_not_trusted() {
        let leader = History { epochs: &[(LeaderEpoch(5), Offset(40))], end: Offset(50) };
        let follower = LogEnd { epoch: Some(LeaderEpoch(3)), offset: Offset(40) };
        assert_eq!(leader.compare(follower), Comparison::Forgotten(Offset(40)));
    }

    proptest! {
        /// Each epoch's leader starts from a prefix of some earlier leader's log.
        #[test]
        fn exactly_the_common_prefix_is_kept(terms in prop::collection::vec(any::<[usize; 3]>(), 1..10), pick: usize) {
            let mut logs = vec![Vec::new()];
            for ([parent, kept, written], epoch) in terms.into_iter().zip(0..) {
                let parent = &logs[parent % logs.len()];
                logs.push([&parent[..kept % (parent.len() + 1)], &vec![epoch; written % 4]].concat());
            }
            let (leader, follower) = (logs.last().unwrap(), &logs[pick % logs.len()]);
            let common = leader.iter().zip(follower).take_while(|(a, b)| a == b).count();
            prop_assert_eq!(reconcile(leader, follower.clone()).0, &follower[..common]);
        }
    }
}
