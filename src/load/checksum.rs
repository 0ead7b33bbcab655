//! The CRC-32C of a short head followed by a long body whose own CRC is known, without reading the body again.
//!
//! `crc32c::crc32c_combine` gives the same result, but works out the shift for the body's length on every call.

/// Reflected, so the top bit is the coefficient of x^0.
const POLYNOMIAL: u32 = 0x82f6_3b78;
const ONE: u32 = 1 << 31;

#[derive(Clone, Copy)]
pub struct BodyCrc {
    crc: u32,
    /// x to the power of the body's length in bits.
    shift: u32,
}

impl BodyCrc {
    pub fn of(body: &[u8]) -> Self {
        Self::new(crc32c::crc32c(body), body.len())
    }

    pub fn new(crc: u32, len: usize) -> Self {
        let (mut shift, mut square) = (ONE, ONE >> 8);
        for bit in 0..usize::BITS - len.leading_zeros() {
            if len >> bit & 1 == 1 {
                shift = multiply(shift, square);
            }
            square = multiply(square, square);
        }
        Self { crc, shift }
    }

    pub fn after(self, head: &[u8]) -> u32 {
        multiply(self.shift, crc32c::crc32c(head)) ^ self.crc
    }
}

fn multiply(a: u32, mut b: u32) -> u32 {
    let mut product = 0;
    for bit in (0..32).rev() {
        product ^= b * (a >> bit & 1);
        b = (b >> 1) ^ (POLYNOMIAL * (b & 1));
    }
    product
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_equals_the_checksum_of_the_whole() {
        let bytes: Vec<u8> = (0..70_040_u32).map(|i| (i * 31 % 251) as u8).collect();
        for len in [0, 1, 7, 109, 4096, 70_000] {
            let (head, body) = bytes[..40 + len].split_at(40);
            assert_eq!(BodyCrc::of(body).after(head), crc32c::crc32c(&bytes[..40 + len]));
        }
    }
}
