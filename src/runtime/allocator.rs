//! The allocator. Disk and socket buffers come from it too, since glommio writes no memory but its own.

use libmimalloc_sys::{mi_option_set_default, mi_option_t};

#[cfg(not(fuzzing))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The bindings give this option no name.
const PURGE_DELAY: mi_option_t = 15;
const PURGE_DELAY_MS: libc::c_long = 30_000;

/// By default mimalloc gives free memory back after a second. Under load that splits the huge pages behind our
/// buffers and faults them in again, which cost a fifth of a bulk produce's CPU. Call it before starting threads.
pub fn keep_freed_memory() {
    // SAFETY: options may be set at any time, as long as no other thread is using them.
    unsafe { mi_option_set_default(PURGE_DELAY, PURGE_DELAY_MS) };
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_option_number_is_still_that_of_the_purge_delay() {
        // SAFETY: this only reads an option.
        assert_eq!(unsafe { libmimalloc_sys::mi_option_get(super::PURGE_DELAY) }, 1000);
    }
}
