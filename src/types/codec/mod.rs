//! The encoding of bobbin's own stored formats: big-endian fields in order, with 32-bit counts.
//!
//! It is spelled out here, and not left to a serializer, because these bytes must open in every later release.

mod macros;
mod standard;

pub(crate) use self::macros::{stored_enum, stored_fields, stored_variants};
use super::{ErrorCode, Id, LeaderEpoch, LogEnd, NodeId, Offset, PartitionId, ShardId};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the bytes do not follow the format")]
pub struct Malformed;

impl From<Malformed> for std::io::Error {
    fn from(error: Malformed) -> Self {
        Self::new(std::io::ErrorKind::InvalidData, error)
    }
}

pub trait Codec: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn get(input: &mut &[u8]) -> Result<Self, Malformed>;

    fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.put(&mut out);
        out
    }

    /// Decodes a value that must fill `input` exactly.
    fn from_bytes(mut input: &[u8]) -> Result<Self, Malformed> {
        let value = Self::get(&mut input)?;
        if input.is_empty() { Ok(value) } else { Err(Malformed) }
    }
}

pub fn take<'a>(input: &mut &'a [u8], len: usize) -> Result<&'a [u8], Malformed> {
    input.split_off(..len).ok_or(Malformed)
}

/// A struct as it was stored before it gained its later fields. It is only read.
pub struct Earlier<T>(pub T);

/// Reads a layout that is no longer written, by its tag or its file's version. The module `legacy` has them all.
pub trait Legacy: Sized {
    fn get_legacy(layout: u16, input: &mut &[u8]) -> Result<Self, Malformed>;

    fn from_legacy_bytes(layout: u16, mut input: &[u8]) -> Result<Self, Malformed> {
        let value = Self::get_legacy(layout, &mut input)?;
        if input.is_empty() { Ok(value) } else { Err(Malformed) }
    }
}

stored_fields!(Id { 0 });
stored_fields!(LeaderEpoch { 0 });
stored_fields!(NodeId { 0 });
stored_fields!(Offset { 0 });
stored_fields!(ShardId { 0 });
stored_fields!(PartitionId { topic, index });
stored_fields!(LogEnd { epoch, offset });

impl Codec for ErrorCode {
    fn put(&self, out: &mut Vec<u8>) {
        self.code().put(out);
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        Self::try_from_code(i16::get(input)?).ok_or(Malformed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_big_endian_and_in_order() {
        let value = (Some(0x0102_i16), vec!["a".to_owned()]);
        let bytes = [1, 1, 2, 0, 0, 0, 1, 0, 0, 0, 1, b'a'];
        assert_eq!(value.to_bytes(), bytes);
        assert_eq!(Codec::from_bytes(&bytes), Ok(value));
    }

    #[test]
    fn a_false_count_or_a_leftover_byte_is_malformed() {
        assert_eq!(Vec::<u128>::from_bytes(&[0xff; 20]), Err(Malformed));
        assert_eq!(String::from_bytes(&[0xff; 20]), Err(Malformed));
        assert_eq!(u8::from_bytes(&[1, 2]), Err(Malformed));
    }
}
