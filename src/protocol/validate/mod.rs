//! Kafka's checks on a produced batch, and the rewrites that a topic's settings ask for.
//!
//! Two things that Kafka lets through are refused: offset deltas that do not count up from zero, and stray bytes
//! after the batch, which it would drop and still acknowledge.

#[cfg(test)]
mod tests;

use bytes::{Bytes, BytesMut};

use super::batch::{HEADER_LEN, Header, LOG_APPEND_TIME, MAGIC, MAGIC_AT, PREFIX_LEN};
use super::compression::{self, DecompressError, Encoder};
use super::records::Record;
pub use super::refusal::Refusal;
use crate::config::{Compression, TopicConfig};
use crate::types::{ErrorCode, Offset};

/// The most that a batch's records may decompress to, unless the topic's `max.message.bytes` is larger.
pub const MAX_DECOMPRESSED_BYTES: usize = 64 << 20;
/// How many of a batch's faulty records are named in a refusal.
pub const MAX_RECORD_ERRORS: usize = 16;

const FIRST_VERSION_WITH_ZSTD: i16 = 7;
const NO_TIMESTAMP: i64 = -1;
/// The work of starting a codec, so that a flood of tiny batches uses up a budget too.
const CODEC_START_WORK: usize = 1024;

#[derive(Debug)]
pub struct Checked {
    /// The input itself, unless it had to be rewritten.
    pub bytes: Bytes,
    pub header: Header,
    pub log_append_time: Option<i64>,
}

impl Checked {
    /// It takes no copy, since a batch that has this time was rewritten, and so has a buffer of its own.
    pub fn set_log_append_time(&mut self, time: i64) {
        let mut bytes = BytesMut::from(std::mem::take(&mut self.bytes));
        self.header.max_timestamp = time;
        self.header.seal(&mut bytes);
        (self.bytes, self.log_append_time) = (bytes.freeze(), Some(time));
    }
}

#[derive(Debug)]
pub enum Verdict {
    Accepted(Checked),
    Refused(Refusal),
    /// The budget is too small to tell. Ask again where a long computation holds up nobody.
    TooSlow,
}

/// Judges the records that a Produce request holds for one partition.
///
/// `work` is a budget, which this call reduces: one unit for each byte into or out of a decompressor, and several
/// for each byte into a compressor. A batch that stays uncompressed costs nothing. `usize::MAX` always suffices.
/// `memory` lowers the limit on what a batch may decompress to.
pub fn validate(
    records: &Bytes,
    config: &TopicConfig,
    produce_version: i16,
    now_ms: i64,
    memory: usize,
    work: &mut usize,
) -> Verdict {
    let (header, codec) = match check_header(records, config, produce_version) {
        Ok(found) => found,
        Err(refusal) => return Verdict::Refused(refusal),
    };
    let batch = Batch { bytes: records, header, codec, config, now_ms };
    let payload = &records[HEADER_LEN..];
    if codec == Compression::None {
        return batch.judge(payload, work);
    }

    if !spend(work, CODEC_START_WORK + payload.len()) {
        return Verdict::TooSlow;
    }
    let allowed = MAX_DECOMPRESSED_BYTES.min(memory).max(config.max_message_bytes);
    let limit = allowed.min(*work);
    let verdict = compression::with_decompressed(codec, payload, limit, |plain| {
        *work -= plain.len();
        batch.judge(plain, work)
    });
    verdict.unwrap_or_else(|error| {
        // A codec that fails does not say how far it got, so assume the worst.
        *work -= limit;
        match error {
            DecompressError::TooLarge { .. } if limit < allowed => Verdict::TooSlow,
            error => Verdict::Refused(error.into()),
        }
    })
}

fn spend(work: &mut usize, cost: usize) -> bool {
    work.checked_sub(cost).map(|left| *work = left).is_some()
}

/// Everything that can be told without reading the records. The order is Kafka's, since it picks the error code.
fn check_header(bytes: &[u8], config: &TopicConfig, produce_version: i16) -> Result<(Header, Compression), Refusal> {
    let header = Header::parse(bytes).filter(|header| header.len <= bytes.len()).ok_or_else(|| why_no_batch(bytes))?;
    let codec = header.compression();
    if codec == Some(Compression::Zstd) && produce_version < FIRST_VERSION_WITH_ZSTD {
        let message = format!("zstd needs Produce version {FIRST_VERSION_WITH_ZSTD}, and this is {produce_version}.");
        return Err(Refusal::new(ErrorCode::UnsupportedCompressionType, message));
    }
    if header.len < bytes.len() {
        return Err(Refusal::invalid("A request must hold one batch for a partition, and nothing after it."));
    }
    if header.base_offset != Offset(0) {
        return Err(Refusal::invalid(format!("The batch's base offset is {}, and must be 0.", header.base_offset)));
    }
    check_size(header.len, config)?;
    if !header.crc_matches([bytes]) {
        return Err(Refusal::corrupt("The batch does not match its checksum."));
    }
    let spanned = i64::from(header.last_offset_delta) + 1;
    if i64::from(header.count) != spanned {
        return Err(Refusal::invalid(format!("The batch counts {} records over {spanned} offsets.", header.count)));
    }
    if header.is_control() {
        return Err(Refusal::invalid("Only a broker may write a control batch."));
    }
    if header.producer_id >= 0 && header.base_sequence < 0 {
        return Err(Refusal::invalid("The batch has a producer id and a negative sequence number."));
    }
    if header.is_transactional() && (header.producer_id < 0 || header.producer_epoch < 0) {
        return Err(Refusal::invalid("The batch is transactional, and lacks a producer id or epoch."));
    }
    if header.is_log_append_time() && config.log_append_time {
        return Err(Refusal::new(ErrorCode::InvalidTimestamp, "Only a broker may mark a batch as LogAppendTime."));
    }
    Ok((header, codec.ok_or_else(|| Refusal::invalid("The batch names an unknown compression codec."))?))
}

#[cold]
fn why_no_batch(bytes: &[u8]) -> Refusal {
    let len = bytes.first_chunk::<PREFIX_LEN>().map(|&[.., a, b, c, d]| i32::from_be_bytes([a, b, c, d]));
    match (len, bytes.get(MAGIC_AT)) {
        (_, Some(magic @ ..MAGIC)) => Refusal::invalid(format!("Message format {magic} is too old: use format 2.")),
        (_, Some(&magic)) if magic > MAGIC => Refusal::corrupt(format!("There is no message format {magic}.")),
        (Some(len), _) if len < (HEADER_LEN - PREFIX_LEN) as i32 => {
            Refusal::corrupt(format!("The batch's length of {len} leaves no room for its header."))
        }
        (Some(len), _) if len as usize <= bytes.len() - PREFIX_LEN => {
            Refusal::invalid("The batch's last offset is below its first.")
        }
        _ => Refusal::invalid("The request holds no whole batch for the partition."),
    }
}

fn check_size(len: usize, config: &TopicConfig) -> Result<(), Refusal> {
    let (code, setting, limit) = match len {
        _ if len > config.max_message_bytes => {
            (ErrorCode::MessageTooLarge, "max.message.bytes", config.max_message_bytes)
        }
        _ if len > config.segment_bytes as usize => {
            (ErrorCode::RecordListTooLarge, "segment.bytes", config.segment_bytes as usize)
        }
        _ => return Ok(()),
    };
    Err(Refusal::new(code, format!("The batch takes {len} bytes, and {setting} is {limit}.")))
}

/// A batch whose header has passed.
struct Batch<'a> {
    bytes: &'a Bytes,
    header: Header,
    codec: Compression,
    config: &'a TopicConfig,
    now_ms: i64,
}

impl Batch<'_> {
    /// Checks the decompressed records, and gives the batch the time and the codec that it will be stored with.
    fn judge(&self, plain: &[u8], work: &mut usize) -> Verdict {
        let newest = match self.check_records(plain) {
            Ok(newest) => newest,
            Err(refusal) => return Verdict::Refused(refusal),
        };
        let mut header = self.header;
        let log_append_time = self.config.log_append_time.then_some(self.now_ms);
        header.max_timestamp = log_append_time.unwrap_or(newest);
        header.attributes &= !LOG_APPEND_TIME;
        if log_append_time.is_some() {
            header.attributes |= LOG_APPEND_TIME;
        }

        let mut rewritten = match self.config.compression {
            Some(codec) if codec != self.codec => {
                let encoder = Encoder::new(codec, self.config);
                if !spend(work, CODEC_START_WORK + plain.len() * encoder.work_per_byte()) {
                    return Verdict::TooSlow;
                }
                let mut batch = vec![0; HEADER_LEN];
                encoder.compress(plain, &mut batch);
                if let Err(refusal) = check_size(batch.len(), self.config) {
                    return Verdict::Refused(refusal);
                }
                // Room was made for the worst case, and memory is accounted by length.
                batch.shrink_to_fit();
                header.set_compression(codec);
                batch
            }
            _ if header != self.header => self.bytes.to_vec(),
            _ => return Verdict::Accepted(Checked { bytes: self.bytes.clone(), header, log_append_time }),
        };
        header.seal(&mut rewritten);
        Verdict::Accepted(Checked { bytes: rewritten.into(), header, log_append_time })
    }

    /// Returns the greatest timestamp, which some clients leave out of the header.
    fn check_records(&self, mut plain: &[u8]) -> Result<i64, Refusal> {
        let Self { header, config, now_ms, .. } = self;
        let earliest = now_ms.saturating_sub(config.timestamp_before_max_ms);
        let latest = now_ms.saturating_add(config.timestamp_after_max_ms);
        let (earliest, latest) = if config.log_append_time { (i64::MIN, i64::MAX) } else { (earliest, latest) };
        let mut newest = NO_TIMESTAMP;
        let mut faults = Faults::default();
        for index in 0..header.count {
            let Some(record) = Record::read(&mut plain) else {
                return Err(Refusal::invalid(format!("Record {index} of {} is malformed or missing.", header.count)));
            };
            let time = record.create_time(header);
            newest = newest.max(time);
            if record.offset_delta != index {
                faults.add(index, Fault::OffsetDelta(record.offset_delta));
            } else if config.compacted && record.key.is_none() {
                faults.add(index, Fault::NoKey);
            } else if (time < earliest || time > latest) && time != NO_TIMESTAMP {
                faults.add(index, Fault::Timestamp { time, earliest, latest });
            }
        }
        if !plain.is_empty() {
            return Err(Refusal::invalid(format!("{} bytes follow the batch's last record.", plain.len())));
        }
        if faults.count == 0 { Ok(newest) } else { Err(faults.into_refusal()) }
    }
}

/// What can be wrong with a well-formed record.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("its offset delta of {0} is not its place in the batch")]
    OffsetDelta(i32),
    #[error("it has no key, and the topic is compacted")]
    NoKey,
    #[error("its timestamp {time} is outside the allowed range of {earliest} to {latest}")]
    Timestamp { time: i64, earliest: i64, latest: i64 },
}

#[derive(Default)]
struct Faults {
    count: usize,
    any_timestamp: bool,
    named: Vec<(i32, String)>,
}

impl Faults {
    #[cold]
    fn add(&mut self, index: i32, fault: Fault) {
        self.count += 1;
        self.any_timestamp |= matches!(fault, Fault::Timestamp { .. });
        if self.named.len() < MAX_RECORD_ERRORS {
            self.named.push((index, format!("Record {index} is refused: {fault}.")));
        }
    }

    #[cold]
    fn into_refusal(self) -> Refusal {
        Refusal {
            code: if self.any_timestamp { ErrorCode::InvalidTimestamp } else { ErrorCode::InvalidRecord },
            message: format!("{} Invalid records in the batch: {}.", self.named[0].1, self.count),
            record_errors: self.named,
        }
    }
}
