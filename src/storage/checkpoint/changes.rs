//! How the states in a shard's checkpoint differ from those in the one before.

use std::collections::BTreeMap;
use std::mem::take;
use std::ops::Range;

use crate::storage::producers::Producer;
use crate::storage::segment::Segment;
use crate::storage::state::LogState;
use crate::types::PartitionId;
use crate::types::codec::{Codec, Malformed, stored_fields, stored_variants};

pub enum Change {
    Log(PartitionId, Box<LogChange>),
    /// The shard has no state of this log any more.
    Forgotten(PartitionId),
    /// Nor does that of the base count.
    Removed(PartitionId),
}
stored_variants!(Change { 0 => Log(id, change), 1 => Forgotten(id), 2 => Removed(id) });

/// Only segments and producers can be many, so all else is stored whole.
pub struct LogChange {
    rest: LogState,
    segments: Vec<Segments>,
    /// `None` for one that is gone.
    producers: Vec<(i64, Option<Producer>)>,
}
stored_fields!(LogChange { rest, segments, producers });

enum Segments {
    /// Positions in the earlier list.
    Kept(Range<u32>),
    New(Box<Segment>),
}
stored_variants!(Segments { 0 => Kept(positions), 1 => New(segment) });

impl LogChange {
    /// Leaves `new` as it was.
    pub fn between(old: &LogState, new: &mut LogState) -> Self {
        let many = (take(&mut new.segments), take(&mut new.producers));
        let rest = new.clone();
        (new.segments, new.producers) = many;

        let (mut segments, mut earlier) = (Vec::new(), (0..).zip(&old.segments).peekable());
        for segment in &new.segments {
            while earlier.next_if(|(_, old)| old.base < segment.base).is_some() {}
            match (earlier.next_if(|&(_, old)| old == segment), segments.last_mut()) {
                (Some((at, _)), Some(Segments::Kept(run))) if run.end == at => run.end += 1,
                (Some((at, _)), _) => segments.push(Segments::Kept(at..at + 1)),
                (None, _) => segments.push(Segments::New(Box::new(segment.clone()))),
            }
        }
        Self { rest, segments, producers: new.producers.changes_since(&old.producers) }
    }

    fn apply(self, old: LogState) -> Result<LogState, Malformed> {
        let mut state = LogState { segments: Vec::new(), producers: old.producers, ..self.rest };
        // Each is taken once at most, so a few bytes cannot stand for any amount of memory.
        let mut earlier = (0..).zip(old.segments);
        for segments in self.segments {
            match segments {
                Segments::New(segment) => state.segments.push(*segment),
                Segments::Kept(positions) => {
                    for position in positions {
                        state.segments.push(earlier.find(|&(at, _)| at == position).ok_or(Malformed)?.1);
                    }
                }
            }
        }
        state.segments.shrink_to_fit();
        self.producers.into_iter().for_each(|(id, producer)| state.producers.restore(id, producer));
        Ok(state)
    }
}

/// Applies a series of encoded changes.
pub fn replay(
    mut changes: &[u8],
    logs: &mut BTreeMap<PartitionId, LogState>,
    removed: &mut Vec<PartitionId>,
) -> Result<(), Malformed> {
    while !changes.is_empty() {
        match Change::get(&mut changes)? {
            Change::Log(id, change) => {
                let state = logs.entry(id).or_default();
                *state = change.apply(take(state))?;
            }
            Change::Forgotten(id) => drop(logs.remove(&id)),
            Change::Removed(id) => removed.push(id),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::types::{Id, Offset};

    fn encoded(old: &LogState, new: &mut LogState) -> Vec<u8> {
        Change::Log(PartitionId { topic: Id::default(), index: 0 }, Box::new(LogChange::between(old, new))).to_bytes()
    }

    fn crowded(producers: i64, segments: i64) -> LogState {
        let segments = (0..segments).map(|base| Segment::new(Offset(base), 0, 0)).collect();
        let mut state = LogState { segments, ..LogState::default() };
        (0..producers).for_each(|id| state.producers.restore(2 * id, Some(Producer::new(0, 0))));
        state
    }

    proptest! {
        #[test]
        fn replaying_the_changes_gives_the_last_state(
            (producers, segments) in (0..1000_i64, 0..20_i64),
            steps in prop::collection::vec(prop::collection::vec((0..2000_i64, 0..4_u8), 0..40), 1..5),
        ) {
            let mut state = crowded(producers, segments);
            let mut changes = encoded(&LogState::default(), &mut state);
            for step in steps {
                let old = state.clone();
                for (number, action) in step {
                    let base = Offset(number % 30);
                    match action {
                        0 => state.producers.restore(number, Some(Producer::new(1, changes.len() as i64))),
                        1 => (number..number + number % 40).for_each(|id| state.producers.restore(id, None)),
                        2 => state.segments.retain(|segment| segment.base != base),
                        _ => {
                            let at = state.segments.partition_point(|segment| segment.base < base);
                            state.segments.insert(at, Segment::new(base, 0, number));
                        }
                    }
                    state.next_offset = Offset(number);
                }
                changes.extend(encoded(&old, &mut state));
            }
            let mut logs = BTreeMap::new();
            replay(&changes, &mut logs, &mut Vec::new()).unwrap();
            prop_assert_eq!(logs.into_values().map(|it| it.to_bytes()).collect::<Vec<_>>(), [state.to_bytes()]);
        }
    }

    #[test]
    fn a_change_does_not_grow_with_the_producers_and_segments_that_stay() {
        let len = |count| {
            let old = crowded(count, count);
            let mut new = old.clone();
            new.segments.remove(0);
            new.segments.last_mut().unwrap().size += 1;
            new.producers.backdate(4, -1);
            encoded(&old, &mut new).len()
        };
        assert_eq!(len(10), len(5000));
    }
}
