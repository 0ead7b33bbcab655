//! CRC-32C for records, which every byte passes through at least once.

/// As `crc32c::crc32c_append`.
pub fn append(crc: u32, bytes: &[u8]) -> u32 {
    // Unoptimised, the library is far ahead.
    #[cfg(target_arch = "x86_64")]
    if !cfg!(debug_assertions) && bytes.len() >= fused::BLOCK_LEN && fused::is_supported() {
        // SAFETY: the processor has the instructions.
        return unsafe { fused::append(crc, bytes) };
    }
    crc32c::crc32c_append(crc, bytes)
}

/// The CRC instruction and carry-less multiplication run on different units, so each takes half of every block.
#[cfg(target_arch = "x86_64")]
mod fused {
    use std::arch::x86_64::*;

    const ROUNDS: usize = 16;
    /// What a round folds by multiplication: four vectors.
    const FOLDED_STEP: usize = 128;
    /// What a round gives to each of three streams of the CRC instruction, which takes three cycles.
    const STREAM_STEP: usize = 40;
    const FOLDED_LEN: usize = (ROUNDS + 1) * FOLDED_STEP;
    const STREAM_LEN: usize = ROUNDS * STREAM_STEP;
    pub const BLOCK_LEN: usize = FOLDED_LEN + 3 * STREAM_LEN;
    const LINE: usize = 64;
    const LINES_PER_ROUND: usize = BLOCK_LEN.div_ceil(ROUNDS * LINE);

    pub fn is_supported() -> bool {
        is_x86_feature_detected!("avx2") && is_x86_feature_detected!("vpclmulqdq")
    }

    #[target_feature(enable = "avx2,vpclmulqdq")]
    pub fn append(crc: u32, bytes: &[u8]) -> u32 {
        let (blocks, rest) = bytes.as_chunks();
        let state = blocks.iter().fold(!crc, |state, block| skip::<BLOCK_LEN>(state) ^ remainder(block));
        crc32c::crc32c_append(!state, rest)
    }

    /// The state after `block`, from a state of zero. So no block waits for the one before it.
    #[target_feature(enable = "avx2,vpclmulqdq")]
    fn remainder(block: &[u8; BLOCK_LEN]) -> u32 {
        let (folded, streamed) = block.split_at(FOLDED_LEN);
        let (vectors, words) = (folded.as_chunks::<32>().0, streamed.as_chunks::<8>().0);
        // SAFETY: the array is as long as a vector, and this load needs no alignment.
        let load = |at: usize| unsafe { _mm256_loadu_si256(vectors[at].as_ptr().cast()) };
        let (low, high) = const { (x_to_the(8 * FOLDED_STEP + 31), x_to_the(8 * FOLDED_STEP - 33)) };
        let one_step = _mm256_set_epi64x(high.into(), low.into(), high.into(), low.into());

        let (mut sums, mut streams) = ([load(0), load(1), load(2), load(3)], [0; 3]);
        for round in 0..ROUNDS {
            // The processor does not foresee four short streams, so bytes outside its caches would take twice as long.
            for line in 0..LINES_PER_ROUND {
                let next = block.as_ptr().wrapping_add(BLOCK_LEN + (round * LINES_PER_ROUND + line) * LINE);
                _mm_prefetch::<_MM_HINT_T0>(next.cast());
            }
            for (at, sum) in sums.iter_mut().enumerate() {
                let (low, high) = (
                    _mm256_clmulepi64_epi128::<0x00>(*sum, one_step),
                    _mm256_clmulepi64_epi128::<0x11>(*sum, one_step),
                );
                *sum = _mm256_xor_si256(_mm256_xor_si256(low, high), load(4 * (round + 1) + at));
            }
            for word in 0..STREAM_STEP / 8 {
                for (at, stream) in streams.iter_mut().enumerate() {
                    let word = words[(at * STREAM_LEN + round * STREAM_STEP) / 8 + word];
                    *stream = _mm_crc32_u64(*stream, u64::from_le_bytes(word));
                }
            }
        }
        // SAFETY: the sizes are equal, and any bits are an integer.
        let sums: [u64; FOLDED_STEP / 8] = unsafe { std::mem::transmute(sums) };
        let folded = sums.into_iter().fold(0, |state, word| _mm_crc32_u64(state, word));
        let [first, second, third] = streams.map(|state| state as u32);
        skip::<{ 3 * STREAM_LEN }>(folded as u32)
            ^ skip::<{ 2 * STREAM_LEN }>(first)
            ^ skip::<STREAM_LEN>(second)
            ^ third
    }

    /// The state after `LEN` bytes of zeros.
    #[target_feature(enable = "avx2,vpclmulqdq")]
    fn skip<const LEN: usize>(state: u32) -> u32 {
        // The product adds one power, and the reduction 32.
        let factor = const { x_to_the(8 * LEN - 33) };
        let product = _mm_clmulepi64_si128::<0>(_mm_cvtsi32_si128(state as i32), _mm_cvtsi32_si128(factor as i32));
        _mm_crc32_u64(0, _mm_cvtsi128_si64(product) as u64) as u32
    }

    /// Modulo the polynomial, with the lowest power in the highest bit.
    const fn x_to_the(mut power: usize) -> u32 {
        let mut value = 1 << 31;
        while power > 0 {
            value = (value >> 1) ^ ((value & 1) * 0x82f6_3b78);
            power -= 1;
        }
        value
    }

    #[test]
    fn it_agrees_with_the_library_at_every_alignment_and_around_each_block() {
        let mut bytes = vec![0; 4 * BLOCK_LEN];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        let lens = [0, BLOCK_LEN - 1, BLOCK_LEN, BLOCK_LEN + 1, 2 * BLOCK_LEN, 3 * BLOCK_LEN + 77];
        for (start, len) in (0..32).flat_map(|start| lens.map(|len| (start, len))).filter(|_| is_supported()) {
            let (crc, part) = (crc32c::crc32c(&bytes[..start]), &bytes[start..][..len]);
            // SAFETY: the filter has seen to the instructions.
            assert_eq!(unsafe { append(crc, part) }, crc32c::crc32c_append(crc, part), "{len} bytes at {start}");
        }
    }
}
