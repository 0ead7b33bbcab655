//! Aligned buffers for direct I/O. Once frozen, any thread may hold and drop one.

use std::alloc::{self, Layout};
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use concurrent_queue::ConcurrentQueue;

use super::copy::copy_past_cache;
use super::pages::{self, Cursor};
use crate::env::{self, BLOCK};

/// What a thread's buffers tell it when they go.
struct Account {
    frozen_bytes: AtomicUsize,
    /// Addresses and lengths in its pool, which only it may free.
    returned: ConcurrentQueue<(usize, usize)>,
}

thread_local! {
    // Leaked, so that a buffer may outlive its thread.
    static ACCOUNT: &'static Account =
        Box::leak(Box::new(Account { frozen_bytes: AtomicUsize::new(0), returned: ConcurrentQueue::unbounded() }));
}

pub struct Buffer {
    memory: NonNull<[MaybeUninit<u8>]>,
    /// How much of its start is initialised.
    filled: usize,
    home: &'static Account,
    is_pooled: bool,
    is_frozen: bool,
}

// SAFETY: it is the only owner of its memory, and a pool's is handed back to the pool's thread.
unsafe impl Send for Buffer {}

impl Buffer {
    pub fn new(len: usize) -> Self {
        // SAFETY: the layout's size is not zero.
        Self::at(unsafe { alloc::alloc(layout(len)) }, len, false)
    }

    /// In this thread's pool of pages, if that has room.
    pub fn pooled(cursor: &Cursor, len: usize) -> Self {
        collect_returned();
        pages::allocate(cursor, len).map_or_else(|| Self::new(len), |memory| Self::at(memory, len, true))
    }

    /// A page that the pool has not used yet. Without a pool, the allocator may give one that it has.
    pub fn untouched_page() -> Self {
        pages::allocate_untouched().map_or_else(|| Self::new(pages::PAGE), |memory| Self::at(memory, pages::PAGE, true))
    }

    fn at(start: *mut u8, len: usize, is_pooled: bool) -> Self {
        let start = NonNull::new(start).unwrap_or_else(|| alloc::handle_alloc_error(layout(len)));
        Self {
            memory: NonNull::slice_from_raw_parts(start.cast(), len),
            filled: 0,
            home: ACCOUNT.with(|it| *it),
            is_pooled,
            is_frozen: false,
        }
    }

    /// The part that has not been filled.
    pub fn spare(&mut self) -> &mut [MaybeUninit<u8>] {
        // SAFETY: the memory is ours until we are dropped, and nobody else has it before it is frozen.
        unsafe { &mut self.memory.as_mut()[self.filled..] }
    }

    /// Gives the bytes that now count as filled.
    ///
    /// # Safety
    /// The first `len` bytes of `spare` must have been written.
    pub unsafe fn advance(&mut self, len: usize) -> &mut [u8] {
        let start = self.filled;
        self.filled += len;
        &mut self.as_mut()[start..]
    }

    pub fn freeze(mut self) -> Bytes {
        self.home.frozen_bytes.fetch_add(self.memory.len(), Relaxed);
        self.is_frozen = true;
        Bytes::from_owner(self)
    }
}

fn layout(len: usize) -> Layout {
    Layout::from_size_align(len.max(1), BLOCK as usize).expect("no buffer takes half of all addresses")
}

impl env::Buffer for Buffer {
    fn put(&mut self, bytes: &[u8]) -> &mut [u8] {
        self.spare()[..bytes.len()].write_copy_of_slice(bytes);
        // SAFETY: they have just been written.
        unsafe { self.advance(bytes.len()) }
    }

    fn put_past_cache(&mut self, bytes: &[u8]) -> &mut [u8] {
        copy_past_cache(&mut self.spare()[..bytes.len()], bytes);
        // SAFETY: they have just been written.
        unsafe { self.advance(bytes.len()) }
    }

    fn put_zeros(&mut self, len: usize) {
        let room = &mut self.spare()[..len];
        // SAFETY: the write covers exactly that slice.
        unsafe { room.as_mut_ptr().write_bytes(0, len) };
        self.filled += len;
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the memory is ours until we are dropped, and this much of it has been written.
        unsafe { self.memory.as_ref()[..self.filled].assume_init_ref() }
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and nobody else has it before it is frozen.
        unsafe { self.memory.as_mut()[..self.filled].assume_init_mut() }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let (start, len) = (self.memory.cast::<u8>().as_ptr(), self.memory.len());
        if self.is_frozen {
            self.home.frozen_bytes.fetch_sub(len, Relaxed);
        }
        match self.is_pooled {
            true => self.home.returned.push((start.addr(), len)).expect("the queue is never closed"),
            // SAFETY: it was allocated with this layout.
            false => unsafe { alloc::dealloc(start, layout(len)) },
        }
    }
}

/// Gives this thread's pool what has been dropped of it.
pub fn collect_returned() {
    ACCOUNT.with(|account| account.returned.try_iter().for_each(|(address, len)| pages::free(address, len)));
}

/// Of the buffers that this thread has made.
pub fn frozen_bytes() -> usize {
    ACCOUNT.with(|account| account.frozen_bytes.load(Relaxed))
}
