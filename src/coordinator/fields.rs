//! Kafka's field encodings, for stored records and for what consumers embed in the classic protocol.
//!
//! In the flexible form lengths are varints, and structs end in tagged fields.

use bytes::{BufMut, Bytes};
use uuid::Uuid;

use super::Name;
use crate::protocol::varint;
use crate::types::Id;

/// Every method gives `None` for malformed input, and allocates only for what is really there.
pub struct Reader<'a> {
    rest: &'a [u8],
    pub flexible: bool,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, flexible: false }
    }

    fn fixed<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.rest.split_first_chunk()?;
        self.rest = rest;
        Some(*bytes)
    }

    pub fn i8(&mut self) -> Option<i8> {
        self.fixed().map(i8::from_be_bytes)
    }

    pub fn i16(&mut self) -> Option<i16> {
        self.fixed().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Option<i32> {
        self.fixed().map(i32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Option<i64> {
        self.fixed().map(i64::from_be_bytes)
    }

    pub fn id(&mut self) -> Option<Id> {
        self.fixed().map(|bytes| Id(Uuid::from_bytes(bytes)))
    }

    /// The inner `None` is null.
    fn length(&mut self, is_short: bool) -> Option<Option<usize>> {
        let length = match (self.flexible, is_short) {
            (true, _) => i64::from(varint::read_u32(&mut self.rest)?) - 1,
            (false, true) => self.i16()?.into(),
            (false, false) => self.i32()?.into(),
        };
        Some(usize::try_from(length).ok())
    }

    pub fn nullable_text(&mut self) -> Option<Option<&'a str>> {
        let Some(len) = self.length(true)? else { return Some(None) };
        str::from_utf8(self.rest.split_off(..len)?).ok().map(Some)
    }

    pub fn text(&mut self) -> Option<&'a str> {
        self.nullable_text()?
    }

    pub fn name(&mut self) -> Option<Name> {
        self.text().map(Name::from)
    }

    pub fn nullable_name(&mut self) -> Option<Option<Name>> {
        Some(self.nullable_text()?.map(Name::from))
    }

    /// Null reads as empty.
    pub fn blob(&mut self) -> Option<&'a [u8]> {
        let len = self.length(false)?.unwrap_or(0);
        self.rest.split_off(..len)
    }

    pub fn bytes(&mut self) -> Option<Bytes> {
        self.blob().map(Bytes::copy_from_slice)
    }

    /// Null reads as empty.
    pub fn array<T, C: FromIterator<T>>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<C> {
        let count = self.length(false)?.unwrap_or(0);
        (0..count).map(|_| item(self)).collect()
    }

    /// Ends a struct, and gives its tag 0 if it has one.
    pub fn end(&mut self) -> Option<Option<Self>> {
        self.end_with([0]).map(|[field]| field)
    }

    pub fn end_with<const N: usize>(&mut self, tags: [u32; N]) -> Option<[Option<Self>; N]> {
        let mut fields = [const { None }; N];
        for _ in 0..if self.flexible { varint::read_u32(&mut self.rest)? } else { 0 } {
            let (tag, len) = (varint::read_u32(&mut self.rest)?, varint::read_u32(&mut self.rest)?);
            let rest = self.rest.split_off(..len as usize)?;
            if let Some(at) = tags.iter().position(|&wanted| wanted == tag) {
                fields[at] = Some(Self { rest, flexible: true });
            }
        }
        Some(fields)
    }
}

pub struct Writer<'a> {
    out: &'a mut Vec<u8>,
    flexible: bool,
}

impl<'a> Writer<'a> {
    /// Keys, values and embedded messages all start with a number that tells their layout.
    pub fn new(out: &'a mut Vec<u8>, version: i16, flexible: bool) -> Self {
        out.put_i16(version);
        Self { out, flexible }
    }

    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.out.extend_from_slice(bytes);
        self
    }

    pub fn i8(&mut self, value: i8) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn i16(&mut self, value: i16) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn i32(&mut self, value: i32) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn i64(&mut self, value: i64) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn id(&mut self, id: Id) -> &mut Self {
        self.raw(id.0.as_bytes())
    }

    fn length(&mut self, length: i64, is_short: bool) -> &mut Self {
        match (self.flexible, is_short) {
            (true, _) => varint::put_unsigned(self.out, (length + 1) as u64),
            // The request guard passes no longer string.
            (false, true) => self.out.put_i16(length as i16),
            (false, false) => self.out.put_i32(length as i32),
        }
        self
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        self.length(text.len() as i64, true).raw(text.as_bytes())
    }

    pub fn nullable_text(&mut self, text: Option<&str>) -> &mut Self {
        match text {
            Some(text) => self.text(text),
            None => self.length(-1, true),
        }
    }

    pub fn blob(&mut self, bytes: &[u8]) -> &mut Self {
        self.length(bytes.len() as i64, false).raw(bytes)
    }

    pub fn array<T>(
        &mut self,
        items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
        mut put: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        let items = items.into_iter();
        self.length(items.len() as i64, false);
        for item in items {
            put(self, item);
        }
        self
    }

    /// Ends a flexible struct that has no tagged field.
    pub fn end(&mut self) -> &mut Self {
        self.tags(0)
    }

    /// Ends a flexible struct with tag 0.
    pub fn end_tagged(&mut self, put: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        self.tags(1).tag(0, put)
    }

    /// That many tagged fields follow, in rising order, and end the struct.
    pub fn tags(&mut self, count: u8) -> &mut Self {
        self.raw(&[count])
    }

    pub fn tag(&mut self, tag: u32, put: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        varint::put_unsigned(self.out, tag.into());
        let start = self.out.len();
        let len = put(self).out.len() - start;
        varint::put_unsigned(self.out, len as u64);
        let len_width = self.out.len() - start - len;
        self.out[start..].rotate_right(len_width);
        self
    }
}
