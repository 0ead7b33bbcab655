//! A copy for bytes that the disk reads next.

use std::mem::MaybeUninit;

/// Below this, waiting for the stores to drain costs more than they save.
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
const SHORTEST: usize = 8 << 10;

/// As `write_copy_of_slice`. An ordinary store first reads its cache line from memory, only to overwrite all of it, and
/// pushes out a line that is in use. Going past the cache takes about half the time.
pub fn copy_past_cache(target: &mut [MaybeUninit<u8>], source: &[u8]) {
    assert_eq!(target.len(), source.len());
    #[cfg(target_arch = "x86_64")]
    if source.len() >= SHORTEST && is_x86_feature_detected!("avx") {
        // SAFETY: the processor has AVX.
        return unsafe { stream(target, source) };
    }
    target.write_copy_of_slice(source);
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
fn stream(target: &mut [MaybeUninit<u8>], source: &[u8]) {
    use std::arch::x86_64::{__m256i, _mm_sfence, _mm256_loadu_si256, _mm256_stream_si256};
    const LINE: usize = 64;

    let (head, target) = target.split_at_mut(target.as_ptr().addr().wrapping_neg() % LINE);
    let (source_head, source) = source.split_at(head.len());
    let ((lines, rest), (source_lines, source_rest)) = (target.as_chunks_mut::<LINE>(), source.as_chunks::<LINE>());
    head.write_copy_of_slice(source_head);
    rest.write_copy_of_slice(source_rest);
    for (line, source) in lines.iter_mut().zip(source_lines) {
        let (to, from) = (line.as_mut_ptr().cast::<__m256i>(), source.as_ptr().cast::<__m256i>());
        // SAFETY: each line holds two vectors, and the target's is aligned. Nothing touches it before the fence.
        unsafe {
            _mm256_stream_si256(to, _mm256_loadu_si256(from));
            _mm256_stream_si256(to.add(1), _mm256_loadu_si256(from.add(1)));
        }
    }
    _mm_sfence();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_copies_exactly_its_range_at_every_alignment() {
        let source = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(1..)).take(2 * SHORTEST));
        for (start, len) in (0..64).flat_map(|start| [0, SHORTEST - 1, SHORTEST, SHORTEST + 77].map(|len| (start, len)))
        {
            let (mut copied, mut expected) = (vec![MaybeUninit::new(0); source.len()], vec![0; source.len()]);
            copy_past_cache(&mut copied[start..][..len], &source[3..][..len]);
            expected[start..][..len].copy_from_slice(&source[3..][..len]);
            // SAFETY: it began as zeros.
            assert!(unsafe { copied.assume_init_ref() } == expected, "{len} bytes at {start}");
        }
    }
}
