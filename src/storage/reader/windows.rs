//! The ranges of segments that have been read, or are being read. Readers at the same place share them.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::{Requester, SegmentKey};
use crate::env::{Promise, align_down, align_up};
use crate::storage::Tuning;

/// So many windows that have been served are kept at first, for a reader close behind. One reader alone thus goes
/// round in little memory: the first touch of a page costs many times what a read into it does.
const FIRST_SERVED_WINDOWS: usize = 8;
/// More are kept once readers come back for bytes that this many times the room would have held.
const NEAR_MISS_FACTOR: usize = 8;
/// Enough to keep any disk busy.
const MOST_WINDOWS_AHEAD: usize = 64;
/// A window that nobody has asked for in this long has lost its reader.
const ABANDONED_AFTER: Duration = Duration::from_secs(1);

type Key = (SegmentKey, u64);

/// One read of a segment, in flight or done.
pub struct Window {
    segment: SegmentKey,
    /// It starts on a block, and ends on one or with what the segment had written.
    pub range: Range<u64>,
    pub bytes: Promise<io::Result<Bytes>>,
    /// The broker, if it is among those who have asked for it.
    pub requester: Cell<Requester>,
}

impl Window {
    pub fn buffer_len(&self) -> usize {
        buffer_len(&self.range)
    }

    fn key(&self) -> Key {
        (self.segment, self.range.start)
    }
}

fn buffer_len(range: &Range<u64>) -> usize {
    (align_up(range.end) - range.start) as usize
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Unserved,
    Served,
    /// Only its place is remembered.
    Evicted,
}

struct Entry {
    window: Option<Rc<Window>>,
    end: u64,
    stage: Stage,
    /// Its number in that stage's queue.
    turn: u64,
    wanted: Duration,
}

/// The entries of one stage, least recently used first.
#[derive(Default)]
struct Queue {
    keys: BTreeMap<u64, Key>,
    bytes: usize,
}

#[derive(Default)]
pub struct Windows {
    entries: BTreeMap<Key, Entry>,
    queues: [Queue; 3],
    turns: u64,
    window_bytes: usize,
    full_capacity: usize,
    is_short_of_memory: bool,
    /// Served windows may take this much of the capacity, as far as it is free.
    shared_bytes: usize,
}

impl Windows {
    pub fn new(tuning: &Tuning) -> Self {
        Self { window_bytes: tuning.window_bytes as usize, full_capacity: tuning.cold_cache_bytes, ..Self::default() }
    }

    pub fn fit(&mut self, is_short_of_memory: bool) {
        self.is_short_of_memory = is_short_of_memory;
        self.shared_bytes = self.shared_bytes.min(self.capacity());
        self.evict(0);
    }

    /// The window that holds `position`, unless its read has failed.
    pub fn holding(&self, segment: SegmentKey, position: u64) -> Option<&Rc<Window>> {
        let (_, entry) = self.entries.range((segment, 0)..=(segment, position)).next_back()?;
        entry.window.as_ref().filter(|window| position < entry.end && !matches!(window.bytes.get(), Some(Err(_))))
    }

    /// Makes it the last of its stage to be evicted.
    pub fn note_wanted(&mut self, window: &Rc<Window>, now: Duration) {
        if let Some(entry) = self.remove_window(window) {
            self.insert(window.key(), Entry { wanted: now, ..entry });
        }
    }

    pub fn note_served(&mut self, window: &Rc<Window>) {
        if let Some(entry) = self.remove_window(window) {
            self.insert(window.key(), Entry { stage: Stage::Served, ..entry });
            self.evict(0);
        }
    }

    /// A window for the caller to fill. It holds the start of `wanted`, and ends early where another begins.
    pub fn add(&mut self, segment: SegmentKey, wanted: Range<u64>, requester: Requester, now: Duration) -> Rc<Window> {
        let start = align_down(wanted.start);
        let mut later = self.entries.range((segment, start + 1)..(segment, wanted.end.max(start + 1)));
        let end = later.find(|(_, entry)| entry.window.is_some()).map_or(wanted.end, |(key, _)| key.1);

        let before = self.entries.range((segment, 0)..(segment, end)).rev();
        let overlapping = Vec::from_iter(before.take_while(|(_, entry)| entry.end > start).map(|(key, _)| *key));
        for key in overlapping {
            let entry = &self.entries[&key];
            if entry.stage == Stage::Evicted {
                let read_again = entry.end.min(end) - key.1.max(start);
                self.shared_bytes = (self.shared_bytes + read_again as usize).min(self.capacity());
            }
            if key.1 >= start {
                self.remove(key);
            }
        }

        let window =
            Rc::new(Window { segment, range: start..end, bytes: Promise::default(), requester: Cell::new(requester) });
        self.evict(window.buffer_len());
        let entry = Entry { window: Some(window.clone()), end, stage: Stage::Unserved, turn: 0, wanted: now };
        self.insert(window.key(), entry);
        window
    }

    /// Whether a window that a read in progress will need pushes out no other.
    pub fn has_room(&self) -> bool {
        self.bytes(Stage::Unserved) + self.window_bytes <= self.capacity()
    }

    /// Whether few readers share the room for reading ahead.
    pub fn has_ample_room_ahead(&self) -> bool {
        self.bytes(Stage::Unserved) <= self.capacity_ahead() / 4
    }

    /// Says whether `len` more bytes may wait for a later read. Only abandoned windows give way: many readers would
    /// otherwise push out each other's before using them.
    pub fn make_room_ahead(&mut self, len: usize, now: Duration) -> bool {
        while self.bytes(Stage::Unserved) + len > self.capacity_ahead() {
            let oldest = self.oldest(Stage::Unserved).map(|key| &self.entries[&key]);
            let abandoned = oldest.filter(|entry| now.saturating_sub(entry.wanted) > ABANDONED_AFTER);
            let Some(window) = abandoned.and_then(|entry| entry.window.clone()) else { return false };
            self.note_served(&window);
        }
        true
    }

    fn capacity(&self) -> usize {
        self.full_capacity / if self.is_short_of_memory { 4 } else { 1 }
    }

    fn capacity_ahead(&self) -> usize {
        (self.capacity() / 4 * 3).min(MOST_WINDOWS_AHEAD * self.window_bytes)
    }

    /// Leaves room for `coming` unserved bytes.
    fn evict(&mut self, coming: usize) {
        self.shrink(Stage::Unserved, self.capacity().saturating_sub(coming));
        let free = self.capacity().saturating_sub(self.bytes(Stage::Unserved) + coming);
        let least = self.window_bytes * if self.is_short_of_memory { 1 } else { FIRST_SERVED_WINDOWS };
        let served = least + self.shared_bytes.min(free);
        self.shrink(Stage::Served, served);
        self.shrink(Stage::Evicted, (served * NEAR_MISS_FACTOR).min(self.capacity()));
    }

    fn shrink(&mut self, stage: Stage, most_bytes: usize) {
        while self.bytes(stage) > most_bytes
            && let Some(key) = self.oldest(stage)
        {
            if let Some(entry) = self.remove(key).filter(|_| stage != Stage::Evicted) {
                self.insert(key, Entry { window: None, stage: Stage::Evicted, ..entry });
            }
        }
    }

    fn bytes(&self, stage: Stage) -> usize {
        self.queues[stage as usize].bytes
    }

    fn oldest(&self, stage: Stage) -> Option<Key> {
        self.queues[stage as usize].keys.first_key_value().map(|(_, key)| *key)
    }

    fn insert(&mut self, key: Key, entry: Entry) {
        self.turns += 1;
        let queue = &mut self.queues[entry.stage as usize];
        queue.keys.insert(self.turns, key);
        queue.bytes += buffer_len(&(key.1..entry.end));
        self.entries.insert(key, Entry { turn: self.turns, ..entry });
    }

    fn remove(&mut self, key: Key) -> Option<Entry> {
        let entry = self.entries.remove(&key)?;
        let queue = &mut self.queues[entry.stage as usize];
        queue.keys.remove(&entry.turn);
        queue.bytes -= buffer_len(&(key.1..entry.end));
        Some(entry)
    }

    /// Leaves alone another window that has taken its place.
    fn remove_window(&mut self, window: &Rc<Window>) -> Option<Entry> {
        self.entries.get(&window.key())?.window.as_ref().filter(|known| Rc::ptr_eq(known, window))?;
        self.remove(window.key())
    }
}
