//! Reads Produce and Fetch responses in place, with no allocation, and a Fetch response while it is still arriving.

use anyhow::{Context, Error, Result, ensure};
use bytes::Bytes;
use kafka_protocol::messages::ProduceResponse;
use kafka_protocol::protocol::HeaderVersion;

use crate::client::failure::{accepted, refused};
use crate::protocol::batch::PREFIX_LEN;
use crate::protocol::cursor::Cursor;
use crate::protocol::exchange::decode_response;
use crate::protocol::fetch::{FLEXIBLE_FROM, LOG_START_FROM, RACK_FROM, SESSIONS_FROM, TOPIC_IDS_FROM};
use crate::types::codec::{Codec, Malformed, take};
use crate::types::{ErrorCode, Offset};

/// Far more than the answer to a produce or a commit needs.
const MAX_ACK_BYTES: usize = 16 << 20;

pub struct Ack {
    pub correlation_id: i32,
    pub partition: i32,
    pub base_offset: Offset,
    pub refusal: Option<Refusal>,
}

pub struct Refusal {
    pub code: ErrorCode,
    pub error: Error,
}

/// Takes a response to a write, less its size, from the front of `input`, if all of it is there.
pub fn take_frame<'a>(input: &mut &'a [u8]) -> Result<Option<&'a [u8]>> {
    let mut rest = *input;
    let Ok(size) = u32::get(&mut rest) else { return Ok(None) };
    ensure!(size as usize <= MAX_ACK_BYTES, "a response claims {size} bytes");
    let Ok(frame) = take(&mut rest, size as usize) else { return Ok(None) };
    *input = rest;
    Ok(Some(frame))
}

/// Takes the answer to a one-partition produce from the front of `input`, if all of it is there.
pub fn take_ack(input: &mut &[u8], version: i16) -> Result<Option<Ack>> {
    let Some(frame) = take_frame(input)? else { return Ok(None) };
    let (ack, code) = scan_ack(frame, version).map_err(|_| Malformed).context("a Produce response")?;
    let refusal = ErrorCode::try_from_code(code).map(|code| {
        let error = refused(code, error_message(frame, version).as_deref());
        Refusal { code, error: error.context(format!("partition {} refused a batch", ack.partition)) }
    });
    Ok(Some(Ack { refusal, ..ack }))
}

fn scan_ack(frame: &[u8], version: i16) -> Result<(Ack, i16)> {
    let cursor = &mut Cursor::new(frame, ProduceResponse::header_version(version) > 0);
    let correlation_id = scan_header(cursor)?;
    ensure!(cursor.length()? == Some(1) && scan_topic(cursor, version)? == 1, Malformed);
    let (partition, code, base_offset) = (cursor.i32()?, cursor.i16()?, Offset(cursor.i64()?));
    Ok((Ack { correlation_id, partition, base_offset, refusal: None }, code))
}

fn error_message(frame: &[u8], version: i16) -> Option<String> {
    let response: ProduceResponse = decode_response(Bytes::copy_from_slice(frame), version).ok()?;
    Some(response.responses.first()?.partition_responses.first()?.error_message.as_ref()?.to_string())
}

#[derive(Debug, PartialEq, Eq)]
pub enum Piece<'a> {
    Begin {
        correlation_id: i32,
    },
    Batch {
        partition: i32,
        bytes: &'a [u8],
    },
    End,
    /// Nothing more until the input holds this many bytes.
    Want(usize),
}

/// Cuts a stream of one-topic Fetch responses into batches.
pub struct FetchReader {
    version: i16,
    state: State,
    frame_left: usize,
    partitions_left: usize,
    /// Of the partition whose batches are being read.
    pub high_watermark: Offset,
}

#[derive(Clone, Copy)]
enum State {
    Size,
    Head,
    Partition {
        first: bool,
    },
    Records {
        partition: i32,
        left: usize,
    },
    /// Brokers may cut the last batch of a partition short.
    Fragment {
        left: usize,
    },
    Trailer,
}

impl FetchReader {
    pub fn new(version: i16) -> Self {
        Self { version, state: State::Size, frame_left: 0, partitions_left: 0, high_watermark: Offset(0) }
    }

    pub fn next<'a>(&mut self, input: &mut &'a [u8]) -> Result<Piece<'a>> {
        loop {
            if let Some(piece) = self.step(input)? {
                return Ok(piece);
            }
        }
    }

    fn step<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Piece<'a>>> {
        let more = Piece::Want(input.len() + 1);
        match self.state {
            State::Size => {
                let Ok(size) = u32::get(input) else { return Ok(Some(more)) };
                (self.frame_left, self.state) = (size as usize, State::Head);
            }
            State::Head => {
                let scanned = self.scan(input, scan_fetch_head)?;
                let Some((correlation_id, code, partitions)) = scanned else { return Ok(Some(more)) };
                accepted(code, None).context("a fetch failed")?;
                (self.partitions_left, self.state) = (partitions, State::Partition { first: true });
                return Ok(Some(Piece::Begin { correlation_id }));
            }
            State::Partition { .. } if self.partitions_left == 0 => self.state = State::Trailer,
            State::Partition { first } => {
                let scanned = self.scan(input, |cursor, version| scan_partition(cursor, version, first))?;
                let Some((partition, code, end, left)) = scanned else { return Ok(Some(more)) };
                accepted(code, None).with_context(|| format!("cannot fetch partition {partition}"))?;
                ensure!(left <= self.frame_left, "the records of partition {partition} overrun their response");
                self.partitions_left -= 1;
                (self.state, self.high_watermark) = (State::Records { partition, left }, end);
            }
            State::Records { left: left @ ..PREFIX_LEN, .. } => self.state = State::Fragment { left },
            State::Records { partition, left } => {
                let Some(&[.., a, b, c, d]) = input.first_chunk::<PREFIX_LEN>() else { return Ok(Some(more)) };
                let size = PREFIX_LEN + u32::from_be_bytes([a, b, c, d]) as usize;
                if size > left {
                    self.state = State::Fragment { left };
                } else if size > input.len() {
                    return Ok(Some(Piece::Want(size)));
                } else {
                    self.state = State::Records { partition, left: left - size };
                    return Ok(Some(Piece::Batch { partition, bytes: self.take_up_to(input, size) }));
                }
            }
            State::Fragment { left: 0 } => self.state = State::Partition { first: false },
            State::Trailer if self.frame_left == 0 => {
                self.state = State::Size;
                return Ok(Some(Piece::End));
            }
            State::Fragment { .. } | State::Trailer if input.is_empty() => return Ok(Some(more)),
            State::Fragment { left } => {
                self.state = State::Fragment { left: left - self.take_up_to(input, left).len() }
            }
            State::Trailer => _ = self.take_up_to(input, self.frame_left),
        }
        Ok(None)
    }

    /// `None` if the fields have not all arrived.
    fn scan<T>(&mut self, input: &mut &[u8], read: impl FnOnce(&mut Cursor, i16) -> Result<T>) -> Result<Option<T>> {
        let available = input.len().min(self.frame_left);
        let mut cursor = Cursor::new(&input[..available], self.version >= FLEXIBLE_FROM);
        match read(&mut cursor, self.version) {
            Ok(value) => {
                self.take_up_to(input, available - cursor.remaining());
                Ok(Some(value))
            }
            Err(_) if available < self.frame_left => Ok(None),
            Err(_) => Err(Malformed).context("a Fetch response"),
        }
    }

    fn take_up_to<'a>(&mut self, input: &mut &'a [u8], count: usize) -> &'a [u8] {
        let (taken, rest) = input.split_at(count.min(input.len()));
        *input = rest;
        self.frame_left -= taken.len();
        taken
    }
}

/// The correlation id, the error code and the number of partitions.
fn scan_fetch_head(cursor: &mut Cursor, version: i16) -> Result<(i32, i16, usize)> {
    let (correlation_id, _throttle_time) = (scan_header(cursor)?, cursor.i32()?);
    let (code, _session) = if version >= SESSIONS_FROM { (cursor.i16()?, cursor.i32()?) } else { (0, 0) };
    let partitions = if cursor.length()?.unwrap_or(0) == 0 { 0 } else { scan_topic(cursor, version)? };
    Ok((correlation_id, code, partitions))
}

/// The partition, its error code, its high watermark and the size of its records.
fn scan_partition(cursor: &mut Cursor, version: i16, first: bool) -> Result<(i32, i16, Offset, usize)> {
    if !first {
        cursor.skip_tags()?; // Those of the partition before.
    }
    let (partition, code, high_watermark) = (cursor.i32()?, cursor.i16()?, Offset(cursor.i64()?));
    cursor.take(if version >= LOG_START_FROM { 16 } else { 8 })?; // Last stable offset, log start.
    for _aborted_transaction in 0..cursor.length()?.unwrap_or(0) {
        cursor.take(16)?;
        cursor.skip_tags()?;
    }
    cursor.take(if version >= RACK_FROM { 4 } else { 0 })?; // Preferred replica.
    Ok((partition, code, high_watermark, cursor.length()?.unwrap_or(0)))
}

/// Steps over a topic's name or id, and gives the number of its partitions. Both APIs have ids from the same version on.
fn scan_topic(cursor: &mut Cursor, version: i16) -> Result<usize> {
    cursor.topic_key(version >= TOPIC_IDS_FROM)?;
    Ok(cursor.length()?.unwrap_or(0))
}

/// Gives the correlation id.
fn scan_header(cursor: &mut Cursor) -> Result<i32> {
    let correlation_id = cursor.i32()?;
    cursor.skip_tags().map(|()| correlation_id)
}

#[cfg(test)]
mod tests;
