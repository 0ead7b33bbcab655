//! The allocator. Disk and socket buffers come from it too, since glommio writes no memory but its own.

use libmimalloc_sys::{mi_option_set_default, mi_option_t};

#[cfg(not(fuzzing))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The bindings give this option no name.
const PURGE_DELAY: mi_option_t = 15;
const PURGE_DELAY_MS: libc::c_long = 30_000;
const HUGE_PAGE: usize = 2 << 20;
const SMALL_STATE_BYTES: usize = 30 << 20;

/// By default mimalloc gives free memory back after a second. Under load that splits the huge pages behind our
/// buffers and faults them in again, which cost a fifth of a bulk produce's CPU. Call it before starting threads.
pub fn keep_freed_memory() {
    // SAFETY: options may be set at any time, as long as no other thread is using them.
    unsafe { mi_option_set_default(PURGE_DELAY, PURGE_DELAY_MS) };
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
