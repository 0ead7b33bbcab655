//! When a log is due for compaction, how far that may go, and which segments become one.

use std::ops::Range;

use crate::config::TopicConfig;
use crate::storage::Log;
use crate::storage::index::Kind;
use crate::storage::segment::Segment;
use crate::storage::state::LogState;
use crate::types::Offset;

const NEVER: i64 = i64::MAX;

/// How far transactions and the other replicas let compaction go, and how far they let it drop tombstones.
#[derive(Clone, Copy)]
pub struct Bounds {
    stable: Offset,
    replicated: Offset,
}

impl Bounds {
    const NONE: Self = Self { stable: Offset(NEVER), replicated: Offset(NEVER) };

    pub fn of(log: &Log) -> Self {
        if log.is_replicated() {
            Self { stable: log.stable_offset(), replicated: log.replicated_offset() }
        } else if log.state().transactions.undecided_from(log.committed_offset()).is_some() {
            Self { stable: log.stable_offset(), ..Self::NONE }
        } else {
            Self::NONE
        }
    }
}

/// The stable offset and the replicated offset at which `due_ms` may next change.
pub fn awaited(state: &LogState, bounds: Bounds) -> (Offset, Offset) {
    let next_end = |bound| closed(state).map(|(_, end)| end).find(|&end| end > bound).unwrap_or(Offset(NEVER));
    (next_end(bounds.stable), next_end(bounds.replicated))
}

/// The closed segments that hold anything from the log's start on, each with its end.
fn closed(state: &LogState) -> impl Iterator<Item = (&Segment, Offset)> {
    state.spans().take(state.segments.len().saturating_sub(1)).filter(|&(_, end)| end > state.start_offset)
}

/// When a dirty segment is old enough. Without a least lag, timestamps in the future hold nothing up.
fn ripe_ms(segment: &Segment, config: &TopicConfig) -> i64 {
    match config.min_compaction_lag_ms {
        0 => 0,
        lag => segment.newest_ms().saturating_add(lag),
    }
}

/// When the active segment must be closed, so that a log which has gone quiet still meets its greatest lag.
pub fn roll_ms(state: &LogState, config: &TopicConfig) -> i64 {
    let active = state.segments.last().filter(|active| active.size > 0 && config.compacted);
    active.map_or(NEVER, |active| active.oldest_ms().saturating_add(config.max_compaction_lag_ms))
}

pub fn due_ms(state: &LogState, config: &TopicConfig, bounds: Bounds) -> i64 {
    let (mut due, mut ripe, mut clean, mut dirty) = (roll_ms(state, config), 0, 0, 0);
    for (segment, end) in closed(state).take_while(|&(_, end)| end <= bounds.stable) {
        if end <= state.cleaned_to {
            clean += segment.size;
            due = due.min(segment.delete_horizon.filter(|_| end <= bounds.replicated).unwrap_or(NEVER));
            continue;
        }
        dirty += segment.size;
        ripe = ripe.max(ripe_ms(segment, config));
        let is_worth_it = dirty as f64 >= config.min_dirty_ratio * (clean + dirty) as f64;
        let wanted = if is_worth_it { 0 } else { segment.oldest_ms().saturating_add(config.max_compaction_lag_ms) };
        due = due.min(wanted.max(ripe));
    }
    due
}

/// The end of the last segment that may be compacted now.
pub fn goal(state: &LogState, config: &TopicConfig, stable: Offset, now_ms: i64) -> Option<Offset> {
    let may_clean = |&(segment, end): &(&Segment, Offset)| {
        end <= stable && (end <= state.cleaned_to || ripe_ms(segment, config) <= now_ms)
    };
    closed(state).take_while(may_clean).last().map(|(_, end)| end)
}

/// Copies of the segments that hold anything in `offsets`, each with its end.
pub fn segments_in(state: &LogState, offsets: Range<Offset>) -> Vec<(Segment, Offset)> {
    let overlaps = |&(segment, end): &(&Segment, Offset)| end > offsets.start && segment.base < offsets.end;
    closed(state).filter(overlaps).map(|(segment, end)| (segment.clone(), end)).collect()
}

/// How many of the leading segments become one. One of more than `small` bytes is not copied for the sake of far
/// smaller ones, which first grow by merging with each other.
pub fn group_len(segments: &[(Segment, Offset)], config: &TopicConfig, small: u64) -> usize {
    let (first, mut size, mut index_len) = (&segments[0].0, 0, 0);
    let fits = |(segment, end): &&(Segment, Offset)| {
        size += segment.size;
        index_len += Kind::ALL.map(|kind| segment.index(kind).len()).into_iter().max().unwrap_or(0);
        size <= config.segment_bytes.into()
            && index_len <= config.segment_index_bytes as usize
            && *end - first.base <= i32::MAX.into()
    };
    let len = segments.iter().take_while(fits).count().max(1);
    let others: u64 = segments[1..len].iter().map(|(segment, _)| segment.size).sum();
    if first.size > small.max(2 * others) { 1 } else { len }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn due_ms(state: &LogState, config: &TopicConfig) -> i64 {
        super::due_ms(state, config, Bounds::NONE)
    }

    /// Segments of ten offsets, each with a size and one timestamp. The last is active.
    fn log(cleaned_to: i64, segments: &[(u64, i64)]) -> LogState {
        let mut state = LogState { cleaned_to: Offset(cleaned_to), ..LogState::default() };
        for &(size, time) in segments {
            state.roll(4096, time);
            state.segments.last_mut().unwrap().size = size;
            state.next_offset = state.next_offset + 10;
        }
        state
    }

    #[test]
    fn a_log_is_due_once_enough_of_it_is_dirty_and_old_enough() {
        let state = log(10, &[(100, 1000), (60, 2000), (60, 3000), (500, 4000)]);
        let config = |min_dirty_ratio, min_compaction_lag_ms| TopicConfig {
            min_dirty_ratio,
            min_compaction_lag_ms,
            ..TopicConfig::default()
        };
        let due = [(0.5, 0), (0.5, 50), (0.3, 50), (0.6, 0)].map(|(ratio, lag)| due_ms(&state, &config(ratio, lag)));
        assert_eq!(due, [0, 3050, 2050, NEVER]);
        let goal = |stable, now_ms| goal(&state, &config(0.5, 50), Offset(stable), now_ms).map(|goal| goal.0);
        assert_eq!([goal(40, 0), goal(40, 2050), goal(40, 9000), goal(25, 9000)], [10, 20, 30, 20].map(Some));
    }

    #[test]
    fn the_greatest_lag_and_tombstones_overrule_the_ratio() {
        let config = TopicConfig { compacted: true, max_compaction_lag_ms: 70, ..TopicConfig::default() };
        assert_eq!(due_ms(&log(10, &[(100, 1000), (1, 2000), (1, 3000)]), &config), 2070);
        assert_eq!(due_ms(&log(10, &[(100, 1000), (1, 3000)]), &config), 3070);
        let mut state = log(10, &[(100, 1000), (0, 3000)]);
        assert_eq!(due_ms(&state, &config), NEVER);
        state.segments[0].delete_horizon = Some(5000);
        assert_eq!(due_ms(&state, &config), 5000);
    }

    #[test]
    fn small_segments_merge_and_a_large_one_is_left_alone() {
        let config = TopicConfig { segment_bytes: 1000, ..TopicConfig::default() };
        let len = |sizes: &[u64]| {
            let state = log(0, &sizes.iter().chain(&[0]).map(|&size| (size, 0)).collect::<Vec<_>>());
            group_len(&segments_in(&state, Offset(0)..state.next_offset), &config, 50)
        };
        assert_eq!([len(&[40, 1, 1]), len(&[800, 10, 10]), len(&[400, 400, 400]), len(&[2000, 1])], [3, 1, 2, 1]);
    }
}
