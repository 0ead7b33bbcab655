//! Works out a log's state again from the batches that are left of it.

use std::borrow::Cow;
use std::ops::Range;

use super::markers::Outcomes;
use super::sift::{Intact, sift};
use crate::protocol::batch::{self, Header};
use crate::protocol::marker::Marker;
use crate::storage::index::Kind;
use crate::storage::state::LogState;
use crate::storage::transactions::Open;
use crate::types::{LeaderEpoch, Offset};

const DEFAULT_INDEX_INTERVAL: u32 = 4096;

/// One stretch of a segment that could not be kept as it was.
pub struct Finding {
    pub position: usize,
    pub bytes: usize,
    /// Empty if the batch was mended, and `None` at the end of a log whose length nothing records.
    pub lost: Option<Range<Offset>>,
    pub markers_restored: usize,
}

/// What takes the place of a damaged segment.
pub struct Replacement<'a> {
    pub findings: Vec<Finding>,
    pub batches: Vec<Cow<'a, [u8]>>,
}

pub struct Rebuild<'a> {
    old: &'a LogState,
    outcomes: Outcomes,
    pub state: LogState,
    has_caught_up: bool,
    now_ms: i64,
}

impl<'a> Rebuild<'a> {
    pub fn new(old: &'a LogState, outcomes: Outcomes, now_ms: i64) -> Self {
        let mut state = LogState { start_offset: old.start_offset, generation: old.generation, ..LogState::default() };
        let open = old.segments.first().map_or(&[][..], |first| &first.aborts.open_at_base);
        state.transactions.open = Open::from_list(open);
        Self { old, outcomes, state, has_caught_up: false, now_ms }
    }

    /// Takes the segment at `base`, whose successor starts at `next_base`. Gives `None` if it is whole.
    pub fn segment<'f>(&mut self, base: Offset, next_base: Option<Offset>, file: &'f [u8]) -> Option<Replacement<'f>> {
        let known = self.old.segments.iter().find(|segment| segment.base == base);
        let span = base..next_base.unwrap_or(Offset(base.0.saturating_add(i32::MAX.into())));
        self.roll(base);
        let (mut new, mut position) = (Replacement { findings: Vec::new(), batches: Vec::new() }, 0);
        for Intact { position: at, header } in sift(file, &span, known, self.old) {
            if at > position {
                self.pass_over(&mut new, file, position..at, Some(header.base_offset));
            }
            position = at + header.len;
            let mut bytes = Cow::from(&file[at..position]);
            if Header::parse(&bytes) != Some(header) {
                batch::stamp(bytes.to_mut(), header.base_offset, header.leader_epoch);
                let lost = Some(header.base_offset..header.base_offset);
                new.findings.push(Finding { position: at, bytes: 0, lost, markers_restored: 0 });
            }
            self.keep(&mut new, &header, bytes);
        }
        let is_short = known.is_some_and(|known| (position as u64) < known.size);
        let is_overlong = known.is_some_and(|known| known.is_compacted() && position < file.len());
        let stops_early = known.is_none() && next_base.is_some_and(|next| next > self.state.next_offset);
        if is_short || is_overlong || stops_early || file[position..].iter().any(|&byte| byte != 0) {
            let end = known.filter(|_| is_short).map(|known| known.next_offset).or(next_base);
            self.pass_over(&mut new, file, position..file.len(), end);
        }

        let segment = self.state.segments.last_mut().expect("the log has rolled");
        if let Some(known) = known {
            (segment.created_ms, segment.appended_ms) = (known.created_ms, known.appended_ms);
            (segment.generation, segment.delete_horizon) = (known.generation, known.delete_horizon);
        }
        if new.findings.is_empty() {
            return None;
        }
        // As if compaction had written it, which allows for gaps and has recovery put the draft in its place.
        segment.generation = fastrand::u64(..) | 1;
        Some(new)
    }

    fn pass_over(&mut self, new: &mut Replacement<'_>, file: &[u8], bytes: Range<usize>, end: Option<Offset>) {
        let lost = end.map(|end| self.state.next_offset..end.max(self.state.next_offset));
        let remains = Header::parse(&file[bytes.clone()]);
        let markers = lost.clone().map(|lost| self.outcomes.markers(&self.state.transactions.open, lost, remains));
        let markers = markers.unwrap_or_default();
        new.findings.push(Finding { position: bytes.start, bytes: bytes.len(), lost, markers_restored: markers.len() });
        for (offset, marker) in markers {
            let mut bytes = marker.batch(self.now_ms).bytes.to_vec();
            let epochs = if self.has_caught_up { &self.state } else { self.old };
            batch::stamp(&mut bytes, offset, epochs.epoch_at(offset).unwrap_or(LeaderEpoch(0)));
            self.keep(new, &Header::parse(&bytes).expect("a marker is a batch"), bytes.into());
        }
    }

    fn keep<'f>(&mut self, new: &mut Replacement<'f>, header: &Header, bytes: Cow<'f, [u8]>) {
        if header.base_offset >= self.old.next_offset {
            self.catch_up();
        }
        self.state.replay(header, header.is_control().then(|| Marker::read(&bytes)).flatten(), self.now_ms);
        self.state.transactions.settle_below(self.state.next_offset);
        new.batches.push(bytes);
    }

    /// As far as it goes, the old state knows more than the batches that are left: producers go on where they were.
    fn catch_up(&mut self) {
        if !std::mem::replace(&mut self.has_caught_up, true) {
            let LogState { producers, transactions, epochs, .. } = self.old.clone();
            (self.state.producers, self.state.transactions, self.state.epochs) = (producers, transactions, epochs);
        }
    }

    fn roll(&mut self, base: Offset) {
        if base >= self.old.next_offset {
            self.catch_up();
        }
        let interval = self.old.segment_holding(base).map_or(DEFAULT_INDEX_INTERVAL, |old| old.index_interval);
        self.state.next_offset = base;
        self.state.roll(interval, self.now_ms);
        // The files of whole segments hold just these entries. Those of the others are rebuilt when they are read.
        if let [.., closed, _] = &mut self.state.segments[..] {
            Kind::ALL.into_iter().for_each(|kind| drop(closed.index_mut(kind).take_pending()));
        }
    }

    /// Ends the log with an empty segment, past every offset that it is known to have given out.
    pub fn finish(mut self) -> LogState {
        let end = self.state.next_offset.max(self.old.next_offset);
        match self.state.segments.last_mut() {
            Some(last) if last.base == end => last.generation = 0,
            _ => self.roll(end),
        }
        let LogState { gaps_below, cleaned_to, committed, .. } = *self.old;
        LogState { gaps_below, cleaned_to, committed, ..self.state }
    }
}
