//! The memory of cached batches, in huge pages that `vmsplice` may lend to sockets.
//!
//! Nothing tells when a socket is done with a page: on loopback it lies in the receiver's queue long after it was
//! acknowledged. So a page that was lent is never written again. Its address gets a fresh page from the kernel, which
//! costs 0.04 s for each GiB of huge pages, and 0.5 s with small ones. That is why these buffers are kept apart.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

pub const PAGE: usize = 2 << 20;
const LARGEST_BUFFER: usize = 4 * PAGE;
/// As long as the allocator keeps what is freed.
const KEEP_TIME: Duration = Duration::from_secs(30);

/// The addresses of all shards' pools.
struct Region {
    start: usize,
    pages_per_pool: usize,
    pools_taken: AtomicUsize,
    /// Set by any shard while it holds a buffer in the page, and so before the owner learns that the page is free.
    is_lent: Box<[AtomicBool]>,
}

static REGION: OnceLock<Region> = OnceLock::new();

thread_local! {
    static POOL: RefCell<Option<Pool>> = const { RefCell::new(None) };
}

/// Takes addresses only. Without huge pages there are no pools, and nothing is spliced.
pub fn reserve(shards: usize, shard_memory: usize) -> bool {
    let setting = |name| std::fs::read_to_string(format!("/sys/kernel/mm/transparent_hugepage/{name}"));
    let is_possible = setting("enabled").is_ok_and(|mode| !mode.contains("[never]"))
        && setting("hpage_pmd_size").is_ok_and(|size| size.trim().parse() == Ok(PAGE));
    // Half is cached at most, and an eighth being written.
    is_possible && Region::map(shards, shard_memory / 8 * 5 / PAGE).is_some_and(|region| REGION.set(region).is_ok())
}

impl Region {
    fn map(pools: usize, pages_per_pool: usize) -> Option<Self> {
        let (len, access) = (pools * pages_per_pool * PAGE, libc::PROT_READ | libc::PROT_WRITE);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new anonymous mapping overlaps nothing.
        let mapped = unsafe { libc::mmap(std::ptr::null_mut(), len + PAGE, access, flags, -1, 0) };
        let start = (mapped != libc::MAP_FAILED).then(|| mapped.expose_provenance().next_multiple_of(PAGE))?;
        // SAFETY: the range is within the new mapping, and this advice changes no contents.
        let is_huge = unsafe { libc::madvise(pointer_to(start).cast(), len, libc::MADV_HUGEPAGE) } == 0;
        let is_lent = (0..pools * pages_per_pool).map(|_| AtomicBool::new(false)).collect();
        is_huge.then_some(Self { start, pages_per_pool, pools_taken: AtomicUsize::new(0), is_lent })
    }

    fn pages_of(&self, address: usize, len: usize) -> Option<Range<usize>> {
        let pages = pages_under(address.checked_sub(self.start)?, len);
        (pages.end <= self.is_lent.len()).then_some(pages)
    }
}

pub fn pages_under(offset: usize, len: usize) -> Range<usize> {
    offset / PAGE..(offset + len).div_ceil(PAGE)
}

fn pointer_to(address: usize) -> *mut u8 {
    std::ptr::with_exposed_provenance_mut(address)
}

/// Where one writer's next buffer goes. Its buffers are freed in order, so they do not share pages with another's.
#[derive(Default)]
pub struct Cursor(Cell<Option<(usize, u64)>>);

#[derive(Clone, Copy, Default)]
struct Page {
    buffers: u32,
    /// Counts the times that it was taken empty, so that an old cursor does not match.
    turn: u64,
    is_resident: bool,
    freed_at: Option<Instant>,
}

struct Pool {
    start: usize,
    pages: Vec<Page>,
    is_lent: &'static [AtomicBool],
}

impl Pool {
    fn take(region: &'static Region) -> Option<Self> {
        let first = region.pools_taken.fetch_add(1, Relaxed) * region.pages_per_pool;
        let is_lent = region.is_lent.get(first..first + region.pages_per_pool)?;
        Some(Self { start: region.start + first * PAGE, pages: vec![Page::default(); is_lent.len()], is_lent })
    }

    fn allocate(&mut self, cursor: &Cursor, len: usize) -> Option<*mut u8> {
        let is_current = |&(end, turn): &(usize, u64)| {
            let page = self.pages[(end - 1) / PAGE];
            page.buffers > 0 && page.turn == turn
        };
        let onward = cursor.0.get().filter(is_current).map(|(end, _)| end);
        let places = || onward.into_iter().chain((0..self.pages.len()).map(|page| page * PAGE));
        let fits = |offset: usize, must_be_resident: bool| {
            let new = self.pages.get(offset.div_ceil(PAGE)..(offset + len).div_ceil(PAGE));
            new.is_some_and(|new| new.iter().all(|page| page.buffers == 0 && (page.is_resident || !must_be_resident)))
        };
        // The first touch of a page is dear, so the pool grows only when it must.
        let offset = places().find(|&at| fits(at, true)).or_else(|| places().find(|&at| fits(at, false)))?;
        let pages = pages_under(offset, len);
        for number in pages.clone() {
            // Only now, so that the kernel hands back the page that it has just been given, if no socket holds it.
            if self.pages[number].buffers == 0 && self.is_lent[number].load(Relaxed) {
                self.give_back(number);
            }
            let page = &mut self.pages[number];
            page.turn += u64::from(page.buffers == 0);
            *page = Page { buffers: page.buffers + 1, is_resident: true, freed_at: None, ..*page };
        }
        cursor.0.set(Some((offset + len, self.pages[pages.end - 1].turn)));
        Some(pointer_to(self.start + offset))
    }

    fn allocate_untouched(&mut self) -> Option<*mut u8> {
        let (number, page) = self.pages.iter_mut().enumerate().find(|(_, page)| !page.is_resident)?;
        *page = Page { buffers: 1, turn: page.turn + 1, is_resident: true, freed_at: None };
        Some(pointer_to(self.start + number * PAGE))
    }

    fn free(&mut self, address: usize, len: usize) {
        for page in &mut self.pages[pages_under(address - self.start, len)] {
            page.buffers -= 1;
            page.freed_at = (page.buffers == 0).then(Instant::now);
        }
    }

    fn give_back(&mut self, number: usize) {
        // SAFETY: no buffer lies in this page. A socket that holds it keeps the old contents.
        let result = unsafe { libc::madvise(pointer_to(self.start + number * PAGE).cast(), PAGE, libc::MADV_DONTNEED) };
        // Writing on would change what a consumer has yet to read.
        assert_eq!(result, 0, "a page cannot be replaced: {}", std::io::Error::last_os_error());
        self.is_lent[number].store(false, Relaxed);
        (self.pages[number].is_resident, self.pages[number].freed_at) = (false, None);
    }

    fn trim(&mut self, now: Instant, most: usize) {
        let is_old = |page: &Page| page.freed_at.is_some_and(|at| now > at + KEEP_TIME);
        let mut end = self.pages.len();
        for _ in 0..most {
            let Some(number) = self.pages[..end].iter().rposition(is_old) else { return };
            self.give_back(number);
            end = number;
        }
    }
}

/// As `allocate`, for a whole page that is not resident.
pub fn allocate_untouched() -> Option<*mut u8> {
    POOL.with_borrow_mut(|pool| pool.as_mut()?.allocate_untouched())
}

/// An aligned buffer for `free`, unless this thread's pool has no room.
pub fn allocate(cursor: &Cursor, len: usize) -> Option<*mut u8> {
    let region = REGION.get().filter(|_| len <= LARGEST_BUFFER)?;
    POOL.with_borrow_mut(|pool| {
        if pool.is_none() {
            *pool = Pool::take(region);
        }
        pool.as_mut()?.allocate(cursor, len)
    })
}

pub fn free(address: usize, len: usize) {
    POOL.with_borrow_mut(|pool| pool.as_mut().expect("a buffer comes back to its thread").free(address, len));
}

pub fn trim(takes_all: bool) {
    // A few at a time, since each takes the reactor some microseconds.
    let (now, most) = if takes_all { (Instant::now() + KEEP_TIME, 128) } else { (Instant::now(), 16) };
    POOL.with_borrow_mut(|pool| pool.iter_mut().for_each(|pool| pool.trim(now, most)));
}

/// Whether these bytes may be marked as lent.
pub fn contains(bytes: &[u8]) -> bool {
    REGION.get().is_some_and(|region| region.pages_of(bytes.as_ptr().addr(), bytes.len()).is_some())
}

pub fn mark_lent(bytes: &[u8]) {
    let region = REGION.get().expect("only a pool's bytes are lent");
    let pages = region.pages_of(bytes.as_ptr().addr(), bytes.len()).expect("only a pool's bytes are lent");
    region.is_lent[pages].iter().for_each(|flag| flag.store(true, Relaxed));
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::io::Read;
    use std::os::fd::AsRawFd;

    use super::*;

    fn pool(pages: usize) -> Option<Pool> {
        Pool::take(Box::leak(Box::new(Region::map(1, pages)?)))
    }

    #[test]
    fn a_pipe_keeps_the_old_bytes_only_of_a_page_that_is_marked_lent() {
        for (is_marked, expected) in [(true, 1), (false, 2)] {
            let (Some(mut pool), cursor) = (pool(1), Cursor::default()) else { return };
            let ((mut reader, writer), len) = (std::io::pipe().unwrap(), 8192);
            let first = pool.allocate(&cursor, len).unwrap();
            // SAFETY: the buffer is ours, and of that length.
            let lent = unsafe {
                first.write_bytes(1, len);
                libc::vmsplice(writer.as_raw_fd(), &libc::iovec { iov_base: first.cast(), iov_len: len }, 1, 0)
            };
            assert_eq!(lent, len as isize);
            pool.is_lent[0].store(is_marked, Relaxed);
            pool.free(first.addr(), len);
            assert_eq!(pool.allocate(&cursor, len), Some(first));
            // SAFETY: as above.
            unsafe { first.write_bytes(2, len) };
            let mut read = vec![0; len];
            reader.read_exact(&mut read).unwrap();
            assert!(read.iter().all(|&byte| byte == expected));
        }
    }

    #[test]
    fn a_page_that_was_touched_ahead_is_used_before_a_new_one() {
        let (Some(mut pool), cursor) = (pool(4), Cursor::default()) else { return };
        let first = pool.allocate(&cursor, PAGE).unwrap();
        pool.free(first.addr(), PAGE);
        let touched = pool.allocate_untouched().unwrap();
        pool.free(touched.addr(), PAGE);
        assert_ne!(first, touched);
        assert_eq!([(); 2].map(|()| pool.allocate(&cursor, PAGE)), [Some(first), Some(touched)]);
    }

    #[test]
    fn buffers_never_overlap_and_a_slow_writer_holds_no_pages_of_a_fast_one() {
        let Some(mut pool) = pool(256) else { return };
        let mut random = fastrand::Rng::with_seed(1);
        let mut writers = [(); 2].map(|()| (Cursor::default(), VecDeque::<Range<usize>>::new()));
        for _ in 0..20_000 {
            let (writer, blocks) = if random.u8(..20) == 0 { (0, 16) } else { (1, random.usize(16..700)) };
            let start = pool.allocate(&writers[writer].0, blocks * 4096).unwrap().addr();
            let new = start..start + blocks * 4096;
            assert!(writers.iter().flat_map(|(_, all)| all).all(|old| old.end <= new.start || new.end <= old.start));
            let cached = &mut writers[writer].1;
            cached.push_back(new);
            while cached.iter().map(Range::len).sum::<usize>() > 16 * PAGE {
                let oldest = cached.pop_front().unwrap();
                pool.free(oldest.start, oldest.len());
            }
        }
        let resident = |pool: &Pool| pool.pages.iter().filter(|page| page.is_resident).count();
        assert!(resident(&pool) <= 44, "{} pages for 32 of buffers", resident(&pool));
        writers.into_iter().flat_map(|(_, all)| all).for_each(|buffer| pool.free(buffer.start, buffer.len()));
        (0..3).for_each(|_| pool.trim(Instant::now() + 2 * KEEP_TIME, 16));
        assert_eq!(resident(&pool), 0);
    }
}
