//! Reads a Produce request in place, and writes the answer to one that has wholly succeeded.
//!
//! kafka-protocol builds a tree for each, which for a one-record batch costs more than checking and storing it.

#[cfg(any(test, fuzzing))]
pub mod comparison;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result};
use bytes::BufMut;

use super::cursor::Cursor;
pub use super::cursor::TopicKey;
use super::varint;
use crate::types::Offset;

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

/// The calls follow the request's layout: `head`, and for each topic `topic`, its `partition`s and `end_topic`.
pub struct Reader<'a> {
    cursor: Cursor<'a>,
    version: i16,
}

impl<'a> Reader<'a> {
    pub fn new(body: &'a [u8], version: i16) -> Self {
        Self { cursor: Cursor::new(body, version >= FLEXIBLE_FROM), version }
    }

    pub fn head(&mut self) -> Result<Head<'a>> {
        let cursor = &mut self.cursor;
        let (transactional_id, acks, timeout_ms) = (cursor.text()?, cursor.i16()?, cursor.i32()?);
        Ok(Head { transactional_id, acks, timeout_ms, topics: cursor.length()?.context("the topics are null")? })
    }

    /// Also gives the number of its partitions.
    pub fn topic(&mut self) -> Result<(TopicKey<'a>, usize)> {
        let key = self.cursor.topic_key(self.version >= TOPIC_IDS_FROM)?;
        Ok((key, self.cursor.length()?.context("a topic's partitions are null")?))
    }

    /// Its index and its records. Null ones are empty.
    pub fn partition(&mut self) -> Result<(i32, &'a [u8])> {
        let (index, len) = (self.cursor.i32()?, self.cursor.length()?);
        let records = self.cursor.take(len.unwrap_or(0))?;
        self.cursor.skip_tags().map(|()| (index, records))
    }

    pub fn end_topic(&mut self) -> Result<()> {
        self.cursor.skip_tags()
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
