//! `Codec` for numbers, strings and containers.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use smallvec::{Array, SmallVec};
use uuid::Uuid;

use super::{Codec, Malformed, take};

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

impl<T: Codec> Codec for Range<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.start.put(out);
        self.end.put(out);
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        Ok(T::get(input)?..T::get(input)?)
    }
}

macro_rules! pointers {
    ($($pointer:ident),+) => {$(
        impl<T: Codec> Codec for $pointer<T> {
            fn put(&self, out: &mut Vec<u8>) {
                T::put(self, out);
            }

            fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
                T::get(input).map(Self::new)
            }
        }
    )+};
}
pointers!(Arc, Box);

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

impl<A: Array<Item: Codec>> Codec for SmallVec<A> {
    fn put(&self, out: &mut Vec<u8>) {
        put_count(self.len(), out);
        self.iter().for_each(|item| item.put(out));
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        get_items::<A::Item, _>(input)
    }
}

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
