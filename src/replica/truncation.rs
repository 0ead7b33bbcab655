//! What happens before a follower cuts records that may be committed. No clean election asks that of it, unless the
//! leader has lost records without anyone noticing, as when it was put back from a snapshot taken just before a crash.
//!
//! The follower asks the leader to check, since only the leader knows what it has committed. On a mismatch the
//! controller elects another leader, or records that the records are lost.

use crate::types::codec::{stored_fields, stored_variants};
use crate::types::{LeaderEpoch, LogEnd, Offset};

/// What the follower says of its own log, which goes on past `shared`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TruncationCheck {
    pub leader_epoch: LeaderEpoch,
    /// Where its log would end after the cut.
    pub shared: LogEnd,
    pub start: Offset,
    pub synced: Offset,
    pub committed: Offset,
}
stored_fields!(TruncationCheck { leader_epoch, shared, start, synced, committed });

/// What the leader knows.
#[derive(Clone, Copy, Debug, Default)]
pub struct LeaderLog {
    pub start: Offset,
    pub epoch_start: Offset,
    pub high_watermark: Offset,
    /// Its log's end, if nothing has been added to it since an unclean stop.
    pub end_after_crash: Option<LogEnd>,
    pub is_compacted: bool,
    pub counts_on_follower: bool,
}

/// With the first two, the leader stops leading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogMismatch {
    /// The follower has committed records that the leader lacks.
    LeaderIsShort,
    /// The follower has all that the leader has, and more, which may have been committed.
    FollowerIsLonger,
    /// As the first, but the leader may have committed other records in their place.
    Conflict,
}
stored_variants!(LogMismatch { 1 => LeaderIsShort, 2 => FollowerIsLonger, 3 => Conflict });

impl TruncationCheck {
    /// `None` if the follower must cut.
    pub fn judge(&self, leader: LeaderLog) -> Option<LogMismatch> {
        let cut = self.shared.offset;
        // A leader has all that was committed before its epoch. But a compacted log's epochs can seem to end early.
        let is_short = self.committed > if leader.is_compacted { leader.epoch_start } else { cut };
        let has_committed_no_more = leader.epoch_start.max(leader.high_watermark) <= cut;
        // With an earlier start, it would bring deleted records back.
        let has_it_all =
            leader.end_after_crash == Some(self.shared) && self.synced >= cut && self.start >= leader.start;
        match is_short {
            true if has_committed_no_more || leader.counts_on_follower => Some(LogMismatch::LeaderIsShort),
            true => Some(LogMismatch::Conflict),
            // The follower may not have heard how far its records were committed. Electing it loses nothing.
            false => has_it_all.then_some(LogMismatch::FollowerIsLonger),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::LogMismatch::{Conflict, LeaderIsShort};
    use super::*;

    const SHARED: LogEnd = LogEnd { epoch: Some(LeaderEpoch(3)), offset: Offset(10) };

    fn check(committed: i64) -> TruncationCheck {
        let (start, synced, committed) = (Offset(0), Offset(20), Offset(committed));
        TruncationCheck { leader_epoch: LeaderEpoch(5), shared: SHARED, start, synced, committed }
    }

    fn leader(epoch_start: i64, high_watermark: i64) -> LeaderLog {
        LeaderLog { epoch_start: Offset(epoch_start), high_watermark: Offset(high_watermark), ..LeaderLog::default() }
    }

    #[test]
    fn a_short_leader_gives_way_unless_it_may_have_committed_other_records() {
        let counting = LeaderLog { counts_on_follower: true, ..leader(12, 10) };
        let mismatches = [leader(10, 10), counting, leader(10, 11), leader(12, 10)].map(|it| check(15).judge(it));
        assert_eq!(mismatches, [LeaderIsShort, LeaderIsShort, Conflict, Conflict].map(Some));
    }

    #[test]
    fn a_gap_in_a_compacted_leader_is_no_loss() {
        let compacted = |epoch_start| LeaderLog { is_compacted: true, ..leader(epoch_start, epoch_start) };
        assert_eq!([30, 10].map(|it| check(15).judge(compacted(it))), [None, Some(LeaderIsShort)]);
    }

    #[test]
    fn an_uncommitted_tail_wins_only_if_it_continues_all_that_a_crashed_leader_has() {
        let crashed = LeaderLog { end_after_crash: Some(SHARED), ..leader(10, 10) };
        assert_eq!(check(10).judge(crashed), Some(LogMismatch::FollowerIsLonger));
        let other_history =
            LeaderLog { end_after_crash: Some(LogEnd { epoch: Some(LeaderEpoch(4)), ..SHARED }), ..crashed };
        for leader in [leader(10, 10), other_history, LeaderLog { start: Offset(2), ..crashed }] {
            assert_eq!(check(10).judge(leader), None);
        }
        assert_eq!(TruncationCheck { synced: Offset(9), ..check(9) }.judge(crashed), None);
    }
}
