//! Reads a Produce request in place, and writes the answer to one that has wholly succeeded.
//!
//! kafka-protocol builds a tree for each, which for a one-record batch costs more than checking and storing it.

#[cfg(any(test, fuzzing))]
pub mod gist;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result};
use bytes::BufMut;

use super::varint;
use crate::types::{Id, Offset};

const FLEXIBLE_FROM: i16 = 9;
const TOPIC_IDS_FROM: i16 = 13;
const LOG_START_FROM: i16 = 5;
const RECORD_ERRORS_FROM: i16 = 8;

pub struct Head<'a> {
    pub transactional_id: Option<&'a str>,
    pub acks: i16,
    pub timeout_ms: i32,
    pub topics: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TopicKey<'a> {
    Name(&'a str),
    Id(Id),
}

/// The calls follow the request's layout: `head`, and for each topic `topic`, its `partition`s and `end_topic`.
pub struct Reader<'a> {
    rest: &'a [u8],
    version: i16,
}

impl<'a> Reader<'a> {
    pub fn new(body: &'a [u8], version: i16) -> Self {
        Self { rest: body, version }
    }

    pub fn head(&mut self) -> Result<Head<'a>> {
        let (transactional_id, acks, timeout_ms) = (self.text()?, self.fixed()?, self.fixed()?);
        let (acks, timeout_ms) = (i16::from_be_bytes(acks), i32::from_be_bytes(timeout_ms));
        Ok(Head { transactional_id, acks, timeout_ms, topics: self.length()?.context("the topics are null")? })
    }

    /// Also gives the number of its partitions.
    pub fn topic(&mut self) -> Result<(TopicKey<'a>, usize)> {
        let key = match self.version {
            TOPIC_IDS_FROM.. => TopicKey::Id(Id(uuid::Uuid::from_bytes(self.fixed()?))),
            _ => TopicKey::Name(self.text()?.context("a topic's name is null")?),
        };
        Ok((key, self.length()?.context("a topic's partitions are null")?))
    }

    /// Its index and its records. Null ones are empty.
    pub fn partition(&mut self) -> Result<(i32, &'a [u8])> {
        let (index, len) = (i32::from_be_bytes(self.fixed()?), self.length()?);
        let records = self.take(len.unwrap_or(0))?;
        self.skip_tags().map(|()| (index, records))
    }

    pub fn end_topic(&mut self) -> Result<()> {
        self.skip_tags()
    }

    fn skip_tags(&mut self) -> Result<()> {
        let count = if self.version >= FLEXIBLE_FROM { self.varint()? } else { 0 };
        for _ in 0..count {
            let (_tag, len) = (self.varint()?, self.varint()?);
            self.take(len)?;
        }
        Ok(())
    }

    fn text(&mut self) -> Result<Option<&'a str>> {
        let len = match self.version {
            FLEXIBLE_FROM.. => self.length()?,
            _ => usize::try_from(i16::from_be_bytes(self.fixed()?)).ok(),
        };
        len.map(|len| str::from_utf8(self.take(len)?).context("a string is not UTF-8")).transpose()
    }

    /// `None` for null.
    fn length(&mut self) -> Result<Option<usize>> {
        Ok(match self.version {
            FLEXIBLE_FROM.. => self.varint()?.checked_sub(1),
            _ => usize::try_from(i32::from_be_bytes(self.fixed()?)).ok(),
        })
    }

    fn varint(&mut self) -> Result<usize> {
        varint::read_u32(&mut self.rest).map(|value| value as usize).context("a length is unreadable")
    }

    fn fixed<const LEN: usize>(&mut self) -> Result<[u8; LEN]> {
        Ok(self.take(LEN)?.try_into()?)
    }

    fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..len).context("the request is cut short")
    }
}

#[derive(Clone, Copy)]
pub struct Stored {
    pub index: i32,
    pub base_offset: Offset,
    pub log_append_time: Option<i64>,
    pub log_start: Offset,
}

/// Writes a response's body. A name must be no longer than a request's can be.
pub fn put_successes<'a>(
    out: &mut Vec<u8>,
    version: i16,
    throttle_ms: i32,
    topics: impl ExactSizeIterator<Item = (TopicKey<'a>, usize)>,
    mut partitions: impl Iterator<Item = Stored>,
) {
    let is_flexible = version >= FLEXIBLE_FROM;
    let no_tags: &[u8] = if is_flexible { &[0] } else { &[] };
    // An empty list of record errors, and a null message.
    let no_errors: &[u8] = match version {
        FLEXIBLE_FROM.. => &[1, 0],
        RECORD_ERRORS_FROM => &[0, 0, 0, 0, 0xff, 0xff],
        _ => &[],
    };
    let put_length = |out: &mut Vec<u8>, len: usize| match is_flexible {
        true => varint::put_unsigned(out, len as u64 + 1),
        false => out.put_i32(len as i32),
    };
    put_length(out, topics.len());
    for (key, count) in topics {
        match key {
            TopicKey::Id(id) => out.extend_from_slice(id.0.as_bytes()),
            TopicKey::Name(name) => {
                if is_flexible {
                    put_length(out, name.len())
                } else {
                    out.put_i16(name.len() as i16)
                }
                out.extend_from_slice(name.as_bytes());
            }
        }
        put_length(out, count);
        for Stored { index, base_offset, log_append_time, log_start } in partitions.by_ref().take(count) {
            out.put_i32(index);
            out.put_i16(0);
            out.put_i64(base_offset.0);
            out.put_i64(log_append_time.unwrap_or(-1));
            if version >= LOG_START_FROM {
                out.put_i64(log_start.0);
            }
            out.extend(no_errors.iter().chain(no_tags));
        }
        out.extend(no_tags);
    }
    out.put_i32(throttle_ms);
    out.extend(no_tags);
}
