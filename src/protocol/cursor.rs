//! Reads the fields of a message in place.

use anyhow::{Context, Result};

use super::varint;
use crate::types::Id;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TopicKey<'a> {
    Name(&'a str),
    Id(Id),
}

pub struct Cursor<'a> {
    rest: &'a [u8],
    is_flexible: bool,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8], is_flexible: bool) -> Self {
        Self { rest: bytes, is_flexible }
    }

    pub fn remaining(&self) -> usize {
        self.rest.len()
    }

    pub fn topic_key(&mut self, by_id: bool) -> Result<TopicKey<'a>> {
        Ok(match by_id {
            true => TopicKey::Id(Id(uuid::Uuid::from_bytes(self.fixed()?))),
            false => TopicKey::Name(self.text()?.context("a topic's name is null")?),
        })
    }

    /// `read` is given each tagged field's tag and size, and must pass its content.
    #[inline]
    pub fn tags(&mut self, mut read: impl FnMut(&mut Self, usize, usize) -> Result<()>) -> Result<()> {
        let count = if self.is_flexible { self.varint()? } else { 0 };
        for _ in 0..count {
            let (tag, len) = (self.varint()?, self.varint()?);
            read(self, tag, len)?;
        }
        Ok(())
    }

    pub fn skip_tags(&mut self) -> Result<()> {
        self.tags(|cursor, _, len| cursor.take(len).map(drop))
    }

    pub fn text(&mut self) -> Result<Option<&'a str>> {
        let len = match self.is_flexible {
            true => self.length()?,
            false => usize::try_from(self.i16()?).ok(),
        };
        len.map(|len| str::from_utf8(self.take(len)?).context("a string is not UTF-8")).transpose()
    }

    /// `None` for null.
    pub fn length(&mut self) -> Result<Option<usize>> {
        Ok(if self.is_flexible { self.varint()?.checked_sub(1) } else { usize::try_from(self.i32()?).ok() })
    }

    #[inline]
    pub fn i16(&mut self) -> Result<i16> {
        self.fixed().map(i16::from_be_bytes)
    }

    #[inline]
    pub fn i32(&mut self) -> Result<i32> {
        self.fixed().map(i32::from_be_bytes)
    }

    #[inline]
    pub fn i64(&mut self) -> Result<i64> {
        self.fixed().map(i64::from_be_bytes)
    }

    #[inline]
    pub fn fixed<const LEN: usize>(&mut self) -> Result<[u8; LEN]> {
        Ok(self.take(LEN)?.try_into()?)
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..len).context("the request is cut short")
    }

    #[inline]
    fn varint(&mut self) -> Result<usize> {
        varint::read_u32(&mut self.rest).map(|value| value as usize).context("a length is unreadable")
    }
}
