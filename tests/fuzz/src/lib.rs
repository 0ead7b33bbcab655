//! What the targets share: their seeds, and a limit on allocations.

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::Path;

use bobbin::fuzz::Target;

/// A thousand times the largest input, so only a length that was taken on trust gets here.
const LARGEST_ALLOCATION: usize = 64 << 20;

/// libFuzzer's own limit hooks into a sanitizer, and the stable toolchain has none.
struct Limited;

#[global_allocator]
static ALLOCATOR: Limited = Limited;

// SAFETY: each call goes to the system's allocator unchanged, or gives null, which is how an allocator refuses.
unsafe impl GlobalAlloc for Limited {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract towards us.
        if layout.size() > LARGEST_ALLOCATION { std::ptr::null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the pointer came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Puts the seeds in the directory that BOBBIN_FUZZ_SEEDS names, before libFuzzer reads its corpus.
pub fn write_seeds(target: &Target) {
    let Some(dir) = std::env::var_os("BOBBIN_FUZZ_SEEDS") else { return };
    for (number, seed) in target.seeds().iter().enumerate() {
        std::fs::write(Path::new(&dir).join(format!("seed-{number}")), seed).expect("cannot write a seed");
    }
}

/// Makes the program that fuzzes one of the targets in `bobbin::fuzz`.
#[macro_export]
macro_rules! fuzz {
    ($target:ident) => {
        libfuzzer_sys::fuzz_target!(init: $crate::write_seeds(&bobbin::fuzz::$target), |input: &[u8]| {
            bobbin::fuzz::$target.run(input);
        });
    };
}
