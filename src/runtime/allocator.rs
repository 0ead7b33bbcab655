//! The allocator, and how it keeps and gives back memory.

use libmimalloc_sys::{mi_collect, mi_option_set_default, mi_option_t};
use mimalloc::MiMalloc;

use super::pages::PAGE as HUGE_PAGE;

#[cfg_attr(not(fuzzing), global_allocator)]
static ALLOCATOR: MiMalloc = MiMalloc;

/// The bindings give this option no name.
const PURGE_DELAY: mi_option_t = 15;
const PURGE_DELAY_MS: libc::c_long = 30_000;
const SMALL_STATE_BYTES: usize = 30 << 20;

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
