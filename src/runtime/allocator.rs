//! The allocator. Disk and socket buffers come from it too, since glommio writes no memory but its own.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;

use glommio::io::DmaBuffer;
use libmimalloc_sys::{mi_collect, mi_option_set_default, mi_option_t};
use mimalloc::MiMalloc;

use super::pages::{self, Cursor, PAGE as HUGE_PAGE};

#[cfg_attr(not(fuzzing), global_allocator)]
static ALLOCATOR: Allocator = Allocator;

/// What glommio asks for its buffers.
const BUFFER_ALIGN: usize = 4096;

/// The bindings give this option no name.
const PURGE_DELAY: mi_option_t = 15;
const PURGE_DELAY_MS: libc::c_long = 30_000;
const SMALL_STATE_BYTES: usize = 30 << 20;

thread_local! {
    /// Memory for the buffer that glommio is about to allocate, and its length.
    static OFFERED: Cell<Option<(*mut u8, usize)>> = const { Cell::new(None) };
}

/// mimalloc, but for the buffers of `pooled_buffer`.
struct Allocator;

// SAFETY: an offer is unused memory of the size and alignment asked for, and goes back to its pool. No such buffer is
// ever resized. All else is mimalloc's.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.align() == BUFFER_ALIGN
            && let Some((memory, _)) = OFFERED.get().filter(|&(_, len)| len == layout.size())
        {
            OFFERED.set(None);
            return memory;
        }
        // SAFETY: the caller's promises are passed on, here and below.
        unsafe { MiMalloc.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        if layout.align() != BUFFER_ALIGN || !pages::free(memory, layout.size()) {
            // SAFETY: see above.
            unsafe { MiMalloc.dealloc(memory, layout) }
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see above.
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, len: usize) -> *mut u8 {
        // SAFETY: see above.
        unsafe { MiMalloc.realloc(memory, layout, len) }
    }
}

/// A buffer in `pages` if there is room, and an ordinary one if not.
pub fn pooled_buffer(cursor: &Cursor, len: usize) -> DmaBuffer {
    OFFERED.set(pages::allocate(cursor, len).map(|memory| (memory, len)));
    let buffer = glommio::allocate_dma_buffer_global(len);
    assert!(OFFERED.take().is_none(), "glommio has changed how it allocates buffers");
    buffer
}

/// By default mimalloc gives free memory back after a second. Under load that splits the huge pages behind our
/// buffers and faults them in again, which cost a fifth of a bulk produce's CPU. Call it before starting threads.
pub fn keep_freed_memory() {
    // SAFETY: options may be set at any time, as long as no other thread is using them.
    unsafe { mi_option_set_default(PURGE_DELAY, PURGE_DELAY_MS) };
}

/// Gives back what has been free for that delay, or all that is free. mimalloc looks at the delay only when it frees
/// a page, so an idle broker would keep all that it ever used.
pub(super) fn purge(takes_all: bool) {
    // A thread that has allocated nothing has no heap, and collects nothing.
    drop(std::hint::black_box(Box::new(0_u8)));
    // SAFETY: any thread may collect at any time.
    unsafe { mi_collect(takes_all) };
}

/// Each thread and each size of allocation begins in a huge page of its own, so 3 MiB of small state would keep
/// 24 MiB resident. All that lies at the start of the heap, and buffers come after it. Call it before starting threads.
pub fn keep_small_state_out_of_huge_pages() {
    let first = Box::new(0_u8);
    let start = std::ptr::from_ref(&*first).cast_mut().map_addr(|address| address & !(HUGE_PAGE - 1));
    // SAFETY: this advice changes no contents, and fails harmlessly where nothing is mapped.
    unsafe { libc::madvise(start.cast(), SMALL_STATE_BYTES, libc::MADV_NOHUGEPAGE) };
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_option_number_is_still_that_of_the_purge_delay() {
        // SAFETY: this only reads an option.
        assert_eq!(unsafe { libmimalloc_sys::mi_option_get(super::PURGE_DELAY) }, 1000);
    }
}
