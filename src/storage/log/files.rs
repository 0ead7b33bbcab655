//! How far a log's segment files have come, and who is writing them.

use std::cell::Cell;
use std::ops::Deref;
use std::path::PathBuf;
use std::rc::Rc;

use super::{Log, Using};
use crate::storage::layout;
use crate::storage::scan::Fault;
use crate::storage::segment::{Place, SegmentId};
use crate::storage::state::LogState;
use crate::types::Offset;

/// All before this is in the segment files, and synced.
#[derive(Clone, Copy, Debug)]
pub struct Written {
    pub end: Place,
    pub next_offset: Offset,
    /// The last file's length, with padding and room reserved ahead.
    pub file_len: u64,
}

impl Written {
    /// For a log whose last file is new.
    pub fn nothing_of(segment: Offset) -> Self {
        Self { end: Place { segment, position: 0 }, next_offset: segment, file_len: 0 }
    }

    pub fn is_padded(&self) -> bool {
        self.file_len > self.end.position
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum WritePath {
    #[default]
    Idle,
    /// A task has the `Flush`.
    Flushing,
    /// Its write in flight holds batches that the journal lacks. Journaling later ones would leave a hole.
    BypassingJournal,
}

#[derive(Default)]
pub(super) struct Files {
    written: Cell<Option<Written>>,
    path: Cell<WritePath>,
    flush_target: Cell<Option<Place>>,
    has_gap_marker: Cell<bool>,
}

impl Files {
    /// For a log that is wholly in its files, the last of which ends in `padding` zeros.
    pub fn reset(&self, state: &LogState, padding: u64) {
        let all = |end: Place| Written { end, next_offset: state.next_offset, file_len: end.position + padding };
        self.written.set(state.end().map(all));
    }

    pub fn forget_truncated(&self) {
        self.flush_target.take();
        self.has_gap_marker.take();
    }
}

impl Log {
    pub(in crate::storage) fn file(&self, segment: Offset, extension: &str) -> PathBuf {
        self.dir.join(layout::segment_file_name(segment, extension))
    }

    /// `None` until the first segment file exists.
    pub(in crate::storage) fn written(&self) -> Option<Written> {
        self.files.written.get()
    }

    pub(in crate::storage) fn is_written_to(&self, place: Option<Place>) -> bool {
        self.written().map(|written| written.end) >= place
    }

    /// How much of a segment is in its file.
    pub(in crate::storage) fn written_len(&self, segment: SegmentId) -> Result<u64, Fault> {
        let size = self.segment(segment)?.size;
        Ok(match self.written() {
            Some(Written { end, .. }) if end.segment == segment.base => end.position,
            Some(Written { end, .. }) if end.segment > segment.base => size,
            _ => 0,
        })
    }

    /// The position in the state's list of the first segment that has no file.
    pub(in crate::storage) fn segments_begun(&self) -> usize {
        let last = self.written().map(|written| written.end.segment);
        self.state().segments.partition_point(|segment| Some(segment.base) <= last)
    }

    /// A checkpoint or a truncation waits for the files to reach this place.
    pub(in crate::storage) fn flush_target(&self) -> Option<Place> {
        self.files.flush_target.get()
    }

    /// Asks that all that the log holds now be flushed, and gives its end.
    pub(in crate::storage) fn want_all_flushed(&self) -> Option<Place> {
        self.files.flush_target.set(self.state().end());
        self.flush_target()
    }

    pub(in crate::storage) fn is_flushing(&self) -> bool {
        self.files.path.get() != WritePath::Idle
    }

    pub(in crate::storage) fn is_bypassing_journal(&self) -> bool {
        self.files.path.get() == WritePath::BypassingJournal
    }
}

/// The right to make, write and trim a log's last file, which one task has at a time.
pub struct Flush(Using);

impl Flush {
    pub fn begin(using: Using) -> Self {
        let before = using.log.files.path.replace(WritePath::Flushing);
        assert_eq!(before, WritePath::Idle, "two tasks write the files of {}", using.log.dir.display());
        Self(using)
    }

    /// Until `note_written`. If the write fails, the log must halt.
    pub fn bypass_journal(&self) {
        self.files.path.set(WritePath::BypassingJournal);
    }

    pub fn note_written(&self, written: Written) {
        self.files.path.set(WritePath::Flushing);
        // A checkpoint may have freed the journal on the strength of the earlier end.
        let before = self.files.written.replace(Some(written)).map(|before| before.end);
        assert!(before <= Some(written.end), "the files of {} went back from {before:?}", self.dir.display());
    }

    /// Says once that the directory needs the file that allows for gaps, if there is one past `offset`.
    pub fn needs_gap_marker(&self, offset: Offset) -> bool {
        self.state().gaps_below > offset && !self.files.has_gap_marker.replace(true)
    }
}

impl Deref for Flush {
    type Target = Rc<Log>;

    fn deref(&self) -> &Rc<Log> {
        &self.0.log
    }
}

impl Drop for Flush {
    fn drop(&mut self) {
        self.files.path.set(WritePath::Idle);
    }
}
