//! Base-128 integers: unsigned in requests and responses, zigzag inside records.
//!
//! Readers return `None` at the end of the input and for a value too wide for its type.

#[inline(always)]
fn read<const BITS: u32>(input: &mut &[u8]) -> Option<u64> {
    let first = *input.split_off_first()?;
    if first < 0x80 {
        return Some(u64::from(first));
    }
    // Most lengths and deltas of records end here.
    let second = *input.split_off_first()?;
    if second < 0x80 {
        return Some(u64::from(first) - 0x80 + (u64::from(second) << 7));
    }
    let mut value = u64::from(first & 0x7f) | u64::from(second & 0x7f) << 7;
    let mut shift = 14;
    loop {
        let byte = *input.split_off_first()?;
        if shift + 7 > BITS && byte >> (BITS - shift) != 0 {
            return None;
        }
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
        shift += 7;
    }
}

#[inline(always)]
pub fn read_u32(input: &mut &[u8]) -> Option<u32> {
    read::<32>(input).map(|value| value as u32)
}

#[inline(always)]
pub fn read_i32(input: &mut &[u8]) -> Option<i32> {
    read_u32(input).map(|zigzag| (zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
}

#[inline(always)]
pub fn read_i64(input: &mut &[u8]) -> Option<i64> {
    read::<64>(input).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

pub fn put_unsigned(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub fn put_signed(out: &mut Vec<u8>, value: i64) {
    put_unsigned(out, ((value << 1) ^ (value >> 63)) as u64);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_of_every_width_round_trip_or_are_too_wide() {
        for value in (0..64).flat_map(|shift| [i64::MAX >> shift, i64::MIN >> shift]) {
            let mut bytes = Vec::new();
            put_signed(&mut bytes, value);
            assert_eq!(read_i64(&mut &bytes[..]), Some(value));
            assert_eq!(read_i32(&mut &bytes[..]), i32::try_from(value).ok());
            assert_eq!(read_i64(&mut &bytes[..bytes.len() - 1]), None);
        }
        assert_eq!(read_i64(&mut &[0x80; 20][..]), None);
    }
}
