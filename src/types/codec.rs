//! The encoding of bobbin's own stored formats: big-endian fields in order, with 32-bit counts.
//!
//! It is spelled out here, and not left to a serializer, because these bytes must open in every later release.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use uuid::Uuid;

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

/// Writes what `Earlier` reads, for a level that has none of the later fields.
pub trait Grown {
    fn put_earlier(&self, out: &mut Vec<u8>);
}

/// Stores a struct as the named fields, in the order given. `Earlier` gives the `later` ones their defaults.
macro_rules! stored_fields {
    ($name:ident { $($field:tt),+ $(,)? } later { $($later:tt),+ }) => {
        $crate::types::codec::stored_fields!($name { $($field),+, $($later),+ });

        impl $crate::types::codec::Grown for $name {
            fn put_earlier(&self, out: &mut Vec<u8>) {
                $($crate::types::codec::Codec::put(&self.$field, out);)+
            }
        }

        impl $crate::types::codec::Codec for $crate::types::codec::Earlier<$name> {
            fn put(&self, _: &mut Vec<u8>) {
                unreachable!("an earlier layout is only read");
            }

            fn get(input: &mut &[u8]) -> Result<Self, $crate::types::codec::Malformed> {
                Ok(Self($name { $($field: $crate::types::codec::Codec::get(input)?),+, $($later: Default::default()),+ }))
            }
        }
    };
    ($name:ident { $($field:tt),+ $(,)? }) => {
        impl $crate::types::codec::Codec for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $($crate::types::codec::Codec::put(&self.$field, out);)+
            }

            fn get(input: &mut &[u8]) -> Result<Self, $crate::types::codec::Malformed> {
                Ok(Self { $($field: $crate::types::codec::Codec::get(input)?),+ })
            }
        }
    };
}
pub(crate) use stored_fields;

/// Stores an enum as a one-byte tag and then the variant's fields. A tag is never given a new meaning:
/// a function named after `else` decodes earlier layouts. One named after `unless` writes such a layout whenever that
/// can hold the value, so that older releases read all that they can, and says whether it has.
macro_rules! stored_variants {
    ($name:ident {
        $($tag:literal => $variant:ident $({ $($field:ident),* $(,)? })? $(($($item:ident),+))?),+ $(,)?
    } $(else $retired:path $(, unless $earlier:path)?)?) => {
        impl $crate::types::codec::Codec for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $($(if $earlier(self, out) {
                    return;
                })?)?
                match self {
                    $(Self::$variant $({ $($field),* })? $(($($item),+))? => {
                        out.push($tag);
                        $($($crate::types::codec::Codec::put($field, out);)*)?
                        $($($crate::types::codec::Codec::put($item, out);)+)?
                    })+
                }
            }

            fn get(input: &mut &[u8]) -> Result<Self, $crate::types::codec::Malformed> {
                let tag = <u8 as $crate::types::codec::Codec>::get(input)?;
                match tag {
                    $($tag => {
                        $($(let $field = $crate::types::codec::Codec::get(input)?;)*)?
                        $($(let $item = $crate::types::codec::Codec::get(input)?;)+)?
                        Ok(Self::$variant $({ $($field),* })? $(($($item),+))?)
                    })+
                    _ => Err($crate::types::codec::Malformed)$(.or_else(|_| $retired(tag, input)))?,
                }
            }
        }
    };
}
pub(crate) use stored_variants;

macro_rules! integers {
    ($($int:ty),+) => {$(
        impl Codec for $int {
            fn put(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_be_bytes());
            }

            fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
                let (bytes, rest) = input.split_first_chunk().ok_or(Malformed)?;
                *input = rest;
                Ok(Self::from_be_bytes(*bytes))
            }
        }
    )+};
}
integers!(u8, i16, u16, i32, u32, i64, u64, u128);

impl Codec for f64 {
    fn put(&self, out: &mut Vec<u8>) {
        self.to_bits().put(out);
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        u64::get(input).map(Self::from_bits)
    }
}

stored_fields!(Id { 0 });
stored_fields!(LeaderEpoch { 0 });
stored_fields!(NodeId { 0 });
stored_fields!(Offset { 0 });
stored_fields!(ShardId { 0 });
stored_fields!(PartitionId { topic, index });
stored_fields!(LogEnd { epoch, offset });

impl Codec for Uuid {
    fn put(&self, out: &mut Vec<u8>) {
        self.as_u128().put(out);
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        u128::get(input).map(Self::from_u128)
    }
}

impl Codec for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        Ok(u8::get(input)? != 0)
    }
}

fn put_count(count: usize, out: &mut Vec<u8>) {
    u32::try_from(count).expect("no stored collection has four billion items").put(out);
}

impl Codec for String {
    fn put(&self, out: &mut Vec<u8>) {
        put_count(self.len(), out);
        out.extend_from_slice(self.as_bytes());
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        let len = u32::get(input)?;
        str::from_utf8(take(input, len as usize)?).map(str::to_owned).map_err(|_| Malformed)
    }
}

impl Codec for Arc<str> {
    fn put(&self, out: &mut Vec<u8>) {
        put_count(self.len(), out);
        out.extend_from_slice(self.as_bytes());
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        String::get(input).map(Self::from)
    }
}

impl Codec for Duration {
    fn put(&self, out: &mut Vec<u8>) {
        u64::try_from(self.as_micros()).unwrap_or(u64::MAX).put(out);
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        u64::get(input).map(Self::from_micros)
    }
}

impl Codec for Bytes {
    fn put(&self, out: &mut Vec<u8>) {
        put_count(self.len(), out);
        out.extend_from_slice(self);
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        let len = u32::get(input)?;
        take(input, len as usize).map(Self::copy_from_slice)
    }
}

impl<T: Codec> Codec for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        if let Some(value) = self {
            value.put(out);
        }
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        bool::get(input)?.then(|| T::get(input)).transpose()
    }
}

impl<T: Codec, E: Codec> Codec for Result<T, E> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_ok().put(out);
        match self {
            Ok(value) => value.put(out),
            Err(error) => error.put(out),
        }
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        if bool::get(input)? { T::get(input).map(Ok) } else { E::get(input).map(Err) }
    }
}

impl Codec for () {
    fn put(&self, _: &mut Vec<u8>) {}

    fn get(_: &mut &[u8]) -> Result<Self, Malformed> {
        Ok(())
    }
}

impl Codec for ErrorCode {
    fn put(&self, out: &mut Vec<u8>) {
        self.code().put(out);
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        Self::try_from_code(i16::get(input)?).ok_or(Malformed)
    }
}

impl<T: Codec> Codec for Range<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.start.put(out);
        self.end.put(out);
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        Ok(T::get(input)?..T::get(input)?)
    }
}

impl<T: Codec> Codec for Arc<T> {
    fn put(&self, out: &mut Vec<u8>) {
        T::put(self, out);
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        T::get(input).map(Self::new)
    }
}

impl<A: Codec, B: Codec> Codec for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        Ok((A::get(input)?, B::get(input)?))
    }
}

/// Grows with the items found, so a false count allocates nothing.
fn get_items<T: Codec, C: FromIterator<T>>(input: &mut &[u8]) -> Result<C, Malformed> {
    (0..u32::get(input)?).map(|_| T::get(input)).collect()
}

macro_rules! sequences {
    ($($sequence:ident),+) => {$(
        impl<T: Codec> Codec for $sequence<T> {
            fn put(&self, out: &mut Vec<u8>) {
                put_count(self.len(), out);
                self.iter().for_each(|item| item.put(out));
            }

            fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
                get_items::<T, _>(input)
            }
        }
    )+};
}
sequences!(Vec, VecDeque);

impl<K: Codec + Ord, V: Codec> Codec for BTreeMap<K, V> {
    fn put(&self, out: &mut Vec<u8>) {
        put_count(self.len(), out);
        for (key, value) in self {
            key.put(out);
            value.put(out);
        }
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        get_items::<(K, V), _>(input)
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
