//! Reads Produce and Fetch responses in place, with no allocation, and a Fetch response while it is still arriving.

use anyhow::{Context, Error, Result, ensure};
use bytes::Bytes;
use kafka_protocol::messages::{FetchResponse, ProduceResponse};
use kafka_protocol::protocol::HeaderVersion;

use crate::client::failure::{accepted, refused};
use crate::protocol::exchange::decode_response;
use crate::protocol::varint;
use crate::types::codec::{Codec, Malformed, take};
use crate::types::{ErrorCode, Offset};

/// From this version on, both APIs name a topic by its id.
const TOPIC_IDS: i16 = 13;
/// A batch's base offset and its length, which counts what follows.
const BATCH_PREFIX: usize = 12;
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
    let (ack, code) = scan_ack(Fields::of::<ProduceResponse>(frame, version)).context("a Produce response")?;
    let refusal = ErrorCode::try_from_code(code).map(|code| {
        let error = refused(code, error_message(frame, version).as_deref());
        Refusal { code, error: error.context(format!("partition {} refused a batch", ack.partition)) }
    });
    Ok(Some(Ack { refusal, ..ack }))
}

fn scan_ack(mut fields: Fields) -> Result<(Ack, i16), Malformed> {
    let correlation_id = fields.header()?;
    if fields.length()? != 1 || fields.topic()? != 1 {
        return Err(Malformed);
    }
    let (partition, code, base_offset) = (fields.get()?, fields.get()?, fields.get()?);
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
                let Some((correlation_id, code, partitions)) = self.scan(input, scan_fetch_head)? else {
                    return Ok(Some(more));
                };
                accepted(code, None).context("a fetch failed")?;
                (self.partitions_left, self.state) = (partitions, State::Partition { first: true });
                return Ok(Some(Piece::Begin { correlation_id }));
            }
            State::Partition { .. } if self.partitions_left == 0 => self.state = State::Trailer,
            State::Partition { first } => {
                let Some((partition, code, end, left)) = self.scan(input, |fields| scan_partition(fields, first))?
                else {
                    return Ok(Some(more));
                };
                accepted(code, None).with_context(|| format!("cannot fetch partition {partition}"))?;
                ensure!(left <= self.frame_left, "the records of partition {partition} overrun their response");
                self.partitions_left -= 1;
                (self.state, self.high_watermark) = (State::Records { partition, left }, end);
            }
            State::Records { left: left @ ..BATCH_PREFIX, .. } => self.state = State::Fragment { left },
            State::Records { partition, left } => {
                let Some(&[.., a, b, c, d]) = input.first_chunk::<BATCH_PREFIX>() else { return Ok(Some(more)) };
                let size = BATCH_PREFIX + u32::from_be_bytes([a, b, c, d]) as usize;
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
    fn scan<T>(
        &mut self,
        input: &mut &[u8],
        read: impl FnOnce(&mut Fields) -> Result<T, Malformed>,
    ) -> Result<Option<T>> {
        let available = input.len().min(self.frame_left);
        let mut fields = Fields::of::<FetchResponse>(&input[..available], self.version);
        match read(&mut fields) {
            Ok(value) => {
                self.take_up_to(input, available - fields.input.len());
                Ok(Some(value))
            }
            Err(Malformed) if available < self.frame_left => Ok(None),
            Err(error) => Err(error).context("a Fetch response"),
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
fn scan_fetch_head(fields: &mut Fields) -> Result<(i32, i16, usize), Malformed> {
    let correlation_id = fields.header()?;
    let _throttle_time: i32 = fields.get()?;
    let (code, _session): (i16, i32) = if fields.version >= 7 { fields.get()? } else { (0, 0) };
    let partitions = if fields.length()? == 0 { 0 } else { fields.topic()? };
    Ok((correlation_id, code, partitions))
}

/// The partition, its error code, its high watermark and the size of its records.
fn scan_partition(fields: &mut Fields, first: bool) -> Result<(i32, i16, Offset, usize), Malformed> {
    if !first {
        fields.tags()?; // Those of the partition before.
    }
    let (partition, code) = fields.get()?;
    let high_watermark = fields.get()?;
    fields.skip(if fields.version >= 5 { 16 } else { 8 })?; // Last stable offset, log start.
    for _aborted_transaction in 0..fields.length()? {
        fields.skip(16)?;
        fields.tags()?;
    }
    fields.skip(if fields.version >= 11 { 4 } else { 0 })?; // Preferred replica.
    Ok((partition, code, high_watermark, fields.length()?))
}

struct Fields<'a> {
    input: &'a [u8],
    version: i16,
    flexible: bool,
}

impl<'a> Fields<'a> {
    fn of<R: HeaderVersion>(input: &'a [u8], version: i16) -> Self {
        Self { input, version, flexible: R::header_version(version) > 0 }
    }

    fn get<T: Codec>(&mut self) -> Result<T, Malformed> {
        T::get(&mut self.input)
    }

    fn skip(&mut self, count: usize) -> Result<(), Malformed> {
        take(&mut self.input, count).map(drop)
    }

    fn varint(&mut self) -> Result<usize, Malformed> {
        varint::read_u32(&mut self.input).map(|value| value as usize).ok_or(Malformed)
    }

    /// Of an array or of bytes; null counts as empty.
    fn length(&mut self) -> Result<usize, Malformed> {
        if self.flexible { Ok(self.varint()?.saturating_sub(1)) } else { Ok(self.get::<i32>()?.max(0) as usize) }
    }

    fn tags(&mut self) -> Result<(), Malformed> {
        for _ in 0..if self.flexible { self.varint()? } else { 0 } {
            let (_tag, size) = (self.varint()?, self.varint()?);
            self.skip(size)?;
        }
        Ok(())
    }

    /// Gives the correlation id.
    fn header(&mut self) -> Result<i32, Malformed> {
        let correlation_id = self.get()?;
        self.tags()?;
        Ok(correlation_id)
    }

    /// Steps over a topic's name or id, and gives the number of its partitions that follow.
    fn topic(&mut self) -> Result<usize, Malformed> {
        let size = match (self.version >= TOPIC_IDS, self.flexible) {
            (true, _) => 16,
            (false, true) => self.length()?,
            (false, false) => self.get::<u16>()?.into(),
        };
        self.skip(size)?;
        self.length()
    }
}

#[cfg(test)]
mod tests;
