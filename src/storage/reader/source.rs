//! Gives a scan the bytes of a segment. It reads what the scan is expected to take, and little more.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use bytes::Bytes;
use futures_lite::future;

use super::files::SegmentFiles;
use super::windows::{Window, Windows};
use super::{Requester, SegmentKey, cache_key};
use crate::env::{BLOCK, Env, File, HeldBytes, Priority, align_down, align_up};
use crate::storage::Log;
use crate::storage::context::Context;
use crate::storage::scan::{Fault, Source};
use crate::storage::segment::SegmentId;

/// For the served windows and a few reads, however small the cache.
const SPARE_WINDOW_BYTES: usize = 12 << 20;
const WINDOWS_AHEAD: u64 = 3;
const YIELD_FROM: u64 = 256 << 10;
/// A reader must have taken this many bytes for each that is read ahead, which bounds the waste if it never returns.
const TAKEN_PER_AHEAD: u64 = 6;

pub struct SegmentSource<'a, E: Env> {
    cache: &'a Rc<WindowCache<E>>,
    log: &'a Rc<Log>,
    segment: SegmentId,
    key: SegmentKey,
    requester: Requester,
    expected_end: u64,
    current: Option<Rc<Window>>,
}

impl<'a, E: Env> SegmentSource<'a, E> {
    /// The scan is expected to go to the segment's end, until `expect_until` says otherwise.
    pub fn new(cache: &'a Rc<WindowCache<E>>, log: &'a Rc<Log>, segment: SegmentId, requester: Requester) -> Self {
        Self { cache, log, segment, key: cache_key(log, segment), requester, expected_end: u64::MAX, current: None }
    }

    pub fn expect_until(&mut self, end: u64) {
        self.expected_end = end;
    }

    /// For a scan that has stopped at `position` after `taken` bytes, and whose reader has taken `streak` without a
    /// jump. Says whether the bytes that follow are kept for it.
    pub fn read_ahead(&mut self, position: u64, taken: u64, streak: u64) -> bool {
        let (windows, size, now) = (&self.cache.windows, self.cache.cx.tuning.window_bytes, self.cache.cx.env.now());
        let Ok(written) = self.log.written_len(self.segment) else { return false };
        let cached_from = self.log.tail().first_place().filter(|place| place.segment == self.segment.base);
        let last = cached_from.map_or(written, |place| place.position.min(written));

        // The next read looks at one header more than it takes.
        let next_read = (taken + BLOCK).min(WINDOWS_AHEAD * size);
        let most = if windows.borrow().has_ample_room_ahead() { WINDOWS_AHEAD * size } else { next_read + BLOCK };
        let reach = most.min(streak / TAKEN_PER_AHEAD);
        let reads_ahead = taken > 0 && reach >= next_read && !self.cache.is_short_of_memory();
        let mut end = position;
        while end < last.min(position + reach.max(next_read)) {
            let known = windows.borrow().holding(self.key, end).map(|window| window.range.end);
            // Few large reads cost less than many small ones.
            let len = align_down((position + reach).saturating_sub(end)).min(size);
            let is_due = reads_ahead && len > 0 && (len == size || end < position + next_read);
            end = match known {
                Some(end) => end,
                None if is_due && windows.borrow_mut().make_room_ahead(len as usize, now) => {
                    self.window_at(end, (end + len).min(last), written).range.end
                }
                None => break,
            };
        }

        // A small rest costs less to read again than its window does to keep.
        let ahead = end - position;
        let is_kept = ahead > taken / 4 && (ahead >= next_read || windows.borrow_mut().make_room_ahead(0, now));
        self.current.take_if(|window| is_kept && window.range.end > position);
        is_kept && ahead >= next_read
    }

    /// Begins to read what the scan is expected to take from `position` on, up to about so many windows.
    pub fn request(&self, position: u64, windows: u64, written: u64) {
        let (mut end, reach) = (position, windows * self.cache.cx.tuning.window_bytes);
        while end < self.expected_end.min(written).min(position + reach)
            && self.cache.windows.borrow().has_room()
            && !self.cache.is_short_of_memory()
        {
            end = self.window_at(end, self.expected_end, written).range.end;
        }
    }

    /// The window that holds `position`. If there is none, one is read from there towards `end`.
    fn window_at(&self, position: u64, end: u64, written: u64) -> Rc<Window> {
        let (mut windows, now) = (self.cache.windows.borrow_mut(), self.cache.cx.env.now());
        if let Some(window) = windows.holding(self.key, position).cloned() {
            windows.note_wanted(&window, now);
            if self.requester == Requester::Broker && window.requester.replace(Requester::Broker) == Requester::Client {
                self.cache.cx.progress.notify();
            }
            return window;
        }
        let (start, size) = (align_down(position), self.cache.cx.tuning.window_bytes);
        let end = align_up(end.clamp(position + 1, written)).min(written);
        // A small rest is not worth a read of its own.
        let end = if end - start > size + size / 4 { start + size } else { end };
        let window = windows.add(self.key, start..end, self.requester, now);
        drop(windows);

        let (cache, log, segment, filling) = (self.cache.clone(), self.log.clone(), self.segment, window.clone());
        let priority = if self.requester == Requester::Broker { Priority::Data } else { Priority::Background };
        self.cache.cx.env.spawn(priority, async move {
            filling.bytes.keep(cache.fill(&log, segment, &filling).await);
        });
        window
    }

    fn pass_current(&mut self) {
        if let Some(window) = self.current.take() {
            self.cache.windows.borrow_mut().note_served(&window);
        }
    }
}

impl<E: Env> Drop for SegmentSource<'_, E> {
    fn drop(&mut self) {
        self.pass_current();
    }
}

impl<E: Env> Source for SegmentSource<'_, E> {
    async fn bytes_at(&mut self, position: u64) -> Result<Bytes, Fault> {
        let written = self.log.written_len(self.segment)?;
        if position >= written {
            return Ok(Bytes::new());
        }
        self.pass_current();
        let window = self.window_at(position, self.expected_end, written);
        self.request(window.range.end, WINDOWS_AHEAD, written);
        let window = self.current.insert(window);
        // A read that finds all its windows ready would otherwise check them all before a produce gets its turn.
        if window.bytes.get().is_some() && window.range.end.min(self.expected_end) > position + YIELD_FROM {
            self.cache.cx.env.yield_now().await;
        }
        match window.bytes.wait().await {
            Ok(bytes) => Ok(bytes.slice(((position - window.range.start) as usize).min(bytes.len())..)),
            Err(error) => Err(io::Error::new(error.kind(), error.to_string()).into()),
        }
    }
}

/// The windows of all segments, and the reads that fill them.
pub struct WindowCache<E: Env> {
    cx: Rc<Context<E>>,
    files: Rc<SegmentFiles<E>>,
    windows: RefCell<Windows>,
    /// In this cache or not.
    held: HeldBytes,
}

impl<E: Env> WindowCache<E> {
    pub fn new(cx: &Rc<Context<E>>, files: &Rc<SegmentFiles<E>>) -> Self {
        let windows = RefCell::new(Windows::new(&cx.tuning));
        Self { cx: cx.clone(), files: files.clone(), windows, held: HeldBytes::default() }
    }

    pub fn fit(&self, is_short_of_memory: bool) {
        self.windows.borrow_mut().fit(is_short_of_memory);
    }

    pub fn holds(&self, segment: SegmentKey, position: u64) -> bool {
        self.windows.borrow().holding(segment, position).is_some()
    }

    /// Responses that clients leave unread hold buffers that the caches have let go of.
    pub fn is_short_of_memory(&self) -> bool {
        self.cx.env.buffered_bytes() > self.cx.tuning.buffer_limit_bytes
            || self.held.get() > self.cx.tuning.cold_cache_bytes * 5 / 4 + SPARE_WINDOW_BYTES
    }

    async fn fill(&self, log: &Rc<Log>, segment: SegmentId, window: &Window) -> io::Result<Bytes> {
        let _using = self.cx.using(log).map_err(|_| io::ErrorKind::NotFound)?;
        // Opened only in its turn, so that a queue of reads holds no descriptors.
        let read =
            async { self.files.open(log, segment.base).await?.read(window.range.start, window.buffer_len()).await };
        let mut bytes = self.held.count(self.in_turn(log, window, self.cx.stalls.watch(read)).await?);
        bytes.truncate((window.range.end - window.range.start) as usize);
        Ok(bytes)
    }

    async fn in_turn<T>(&self, log: &Log, window: &Window, read: impl Future<Output = T>) -> T {
        if window.requester.get() == Requester::Broker {
            return read.await;
        }
        // A deletion or a truncation waits for the log's reads to end.
        let is_awaited = || window.requester.get() == Requester::Broker || log.is_deleted() || log.is_truncating();
        future::or(self.cx.progress.until(is_awaited), self.cx.precedence.await_turn(&self.cx.env)).await;
        self.cx.precedence.read(&self.cx.env, window.buffer_len(), read).await
    }
}
