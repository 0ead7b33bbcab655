//! Writes lost transaction markers again. Without its own, a transaction would share the fate of its producer's next.

use std::ops::Range;
use std::path::Path;

use crate::protocol::batch::Header;
use crate::protocol::marker::{Marker, Outcome};
use crate::storage::aborted::Aborted;
use crate::storage::index::Kind;
use crate::storage::layout;
use crate::storage::state::LogState;
use crate::storage::transactions::{Begun, Open};
use crate::types::Offset;

/// What the broker knew of how transactions ended.
pub struct Outcomes {
    aborted: Vec<Aborted>,
    open: Open,
    /// From here on the list of aborts is not whole.
    known_below: Offset,
}

impl Outcomes {
    pub fn read(dir: &Path, state: &LogState) -> Self {
        let open = Open::from_list(&state.transactions.open.to_list());
        let mut outcomes = Self { aborted: Vec::new(), open, known_below: state.next_offset };
        for segment in &state.segments {
            let (index, name) =
                (&segment.aborts.index, layout::segment_file_name(segment.base, Kind::Aborted.extension()));
            let file = std::fs::read(dir.join(name)).unwrap_or_default();
            if index.is_stored_in(&file) {
                let entries = [&file[..index.stored_len as usize], &index.pending].concat();
                outcomes.aborted.extend(entries.as_chunks().0.iter().map(Aborted::read));
            } else {
                outcomes.known_below = outcomes.known_below.min(segment.base);
            }
        }
        outcomes
    }

    /// The markers to put among the `lost` offsets, in order. `remains` is what the damaged bytes start with.
    pub fn markers(&self, open: &Open, lost: Range<Offset>, remains: Option<Header>) -> Vec<(Offset, Marker)> {
        let looks_ended = |producer| remains.is_some_and(|it| it.is_control() && it.producer_id == producer);
        let outcome = |producer: i64, begun: Begun| {
            let covers = |it: &&Aborted| it.producer_id == producer && (it.first..it.marker).contains(&begun.first);
            match self.aborted.iter().find(covers) {
                Some(aborted) => (aborted.marker < lost.end).then_some(Outcome::Abort),
                None if lost.end > self.known_below => looks_ended(producer).then_some(Outcome::Abort),
                None if self.open.get(producer).is_some_and(|still| still.first <= begun.first) => None,
                // If it went on after the loss, this only splits it into two that both commit.
                None => Some(Outcome::Commit),
            }
        };
        let marker = |(producer_id, begun): (i64, Begun)| {
            let outcome = outcome(producer_id, begun)?;
            Some(Marker { producer_id, producer_epoch: begun.epoch, coordinator_epoch: 0, outcome, is_v2: false })
        };
        let mut markers: Vec<_> = open.to_list().into_iter().filter_map(marker).collect();
        // There may be fewer offsets than candidates.
        markers.sort_by_key(|marker| (marker.outcome == Outcome::Commit, !looks_ended(marker.producer_id)));
        (lost.start.0..lost.end.0).map(Offset).zip(markers).collect()
    }
}
