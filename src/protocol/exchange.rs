//! A client's side of the bytes: requests into frames, and responses out of them.
//!
//! kafka-protocol reserves hundreds of bytes for each item that an array claims. Responses need no table of shapes to
//! prevent that, since the decoder itself can be run on a buffer that hides every large number from it.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;
use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

use super::varint;

pub const CLIENT_ID: &str = "bobbin";
/// No number up to this is hidden. A varint may also be a tag, and vendors number theirs from 10,000.
/// A longer tagged field is refused near the end of a frame, since the decoder reads its size and never uses it.
const SMALL: usize = 1 << 14;
/// The most items in one array.
const MAX_ITEMS: usize = 1 << 20;
/// Fields take many times their size once decoded, unlike strings and records. This holds a million partitions.
const MAX_FIELD_BYTES: usize = 64 << 20;
/// How a `Buf` stops its reader.
const STOP: TryGetError = TryGetError { requested: 1, available: 0 };

#[derive(Debug, thiserror::Error)]
#[error("the answer is malformed: {0}")]
pub struct BadResponse(pub String);

/// Appends a whole frame, size included.
pub fn encode_request<R: Request>(request: &R, version: i16, correlation_id: i32, out: &mut Vec<u8>) -> Result<()> {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    put_request(CLIENT_ID.into(), request, version, correlation_id, out)?;
    let size = i32::try_from(out.len() - start - 4)?;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
    Ok(())
}

/// Appends the header and the body, without the size.
pub fn put_request<R: Request>(client: StrBytes, request: &R, version: i16, id: i32, out: &mut Vec<u8>) -> Result<()> {
    RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(id)
        .with_client_id(Some(client))
        .encode(out, R::header_version(version))?;
    request.encode(out, version)
}

/// Renumbers a frame that `encode_request` made.
pub fn set_correlation_id(frame: &mut [u8], correlation_id: i32) {
    frame[8..12].copy_from_slice(&correlation_id.to_be_bytes());
}

/// `frame` has no size prefix.
///
/// A large number may be a count, the length of some bytes, or a plain value. A frame that has one is decoded three
/// times: to find the lengths, to prove that none of the other numbers is a count, and then as it is.
pub fn decode_response<R: Decodable + HeaderVersion>(mut frame: Bytes, version: i16) -> Result<R, BadResponse> {
    fn decode<R: Decodable + HeaderVersion>(input: &mut impl ByteBuf, version: i16) -> Result<R> {
        ResponseHeader::decode(input, R::header_version(version))?;
        R::decode(input, version)
    }
    let mut search = Guarded::new(&frame, Pass::FindLengths, BTreeSet::new());
    match decode(&mut search, version) {
        outcome if search.hidden.is_none() => return outcome.map_err(|error| search.explain(error)),
        misled => drop(misled),
    }
    let mut proof = Guarded::new(&frame, Pass::RefuseCounts, search.lengths);
    decode::<R>(&mut proof, version).map_err(|error| proof.explain(error))?;
    // No number that is still hidden was a count or a length, so the true bytes lead the decoder down the same path.
    decode(&mut frame, version).map_err(|error| proof.explain(error))
}

#[derive(PartialEq)]
enum Pass {
    /// A hidden number reads as empty. It was a length if the decoder then asks for bytes.
    FindLengths,
    /// A hidden number reads as something that can be neither a count nor a length.
    RefuseCounts,
}

/// Places in the frame are given by the number of bytes that are left after them.
struct Guarded {
    rest: Bytes,
    pass: Pass,
    /// The places of the large numbers that are known to be true lengths.
    lengths: BTreeSet<usize>,
    /// What the last hidden number claims, and its place.
    hidden: Option<(usize, usize)>,
    /// The place where `MAX_FIELD_BYTES` is used up.
    limit: usize,
}

impl Guarded {
    fn new(frame: &Bytes, pass: Pass, lengths: BTreeSet<usize>) -> Self {
        Self { rest: frame.clone(), pass, lengths, hidden: None, limit: frame.len().saturating_sub(MAX_FIELD_BYTES) }
    }

    /// The items of any long array take four bytes or more.
    fn hides(&mut self, claimed: usize, left: usize) -> Result<bool, TryGetError> {
        let is_hidden = claimed > (left / 4).clamp(SMALL, MAX_ITEMS) && !self.lengths.contains(&left);
        if is_hidden {
            self.hidden = Some((claimed, left));
        }
        if self.rest.len() < self.limit { Err(STOP) } else { Ok(is_hidden) }
    }

    fn explain(&self, error: anyhow::Error) -> BadResponse {
        BadResponse(match self.hidden {
            _ if self.rest.len() < self.limit => format!("its fields take more than {} MiB", MAX_FIELD_BYTES >> 20),
            Some((claimed, left)) if left == self.rest.len() => {
                format!("it claims a length of {claimed} with {left} bytes left")
            }
            _ => format!("{error:#}"),
        })
    }
}

impl Buf for Guarded {
    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        let number = self.rest.try_get_i32()?;
        if !self.hides(number.max(0) as usize, self.rest.len())? {
            return Ok(number);
        }
        Ok(if self.pass == Pass::FindLengths { 0 } else { -2 })
    }

    /// The decoder reads only varints and booleans so. A compact length is one more than what it counts.
    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        let mut after = &self.rest[..];
        let (number, left) = (varint::read_u32(&mut after).ok_or(STOP)?, after.len());
        if !self.hides(number.saturating_sub(1) as usize, left)? {
            return self.rest.try_get_u8();
        }
        self.rest.advance(self.rest.len() - left);
        if self.pass == Pass::FindLengths { Ok(1) } else { Err(STOP) }
    }

    fn remaining(&self) -> usize {
        self.rest.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.rest
    }

    fn advance(&mut self, count: usize) {
        self.rest.advance(count);
    }
}

impl ByteBuf for Guarded {
    fn try_get_bytes(&mut self, count: usize) -> Result<Bytes, NotEnoughBytesError> {
        let hidden = self.hidden.filter(|&(_, left)| left == self.rest.len());
        let bytes = self.rest.try_get_bytes(count + hidden.map_or(0, |(claimed, _)| claimed))?;
        self.lengths.extend(hidden.map(|(_, left)| left));
        self.limit = self.limit.saturating_sub(bytes.len());
        Ok(bytes)
    }

    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.rest.slice(range)
    }

    fn get_bytes(&mut self, count: usize) -> Bytes {
        self.rest.split_to(count)
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
    use kafka_protocol::messages::{FetchResponse, MetadataResponse};

    use super::*;
    use crate::protocol::testing::response_frame;

    #[test]
    fn a_count_that_fits_the_frame_is_refused_before_room_is_made_for_it() {
        // The header, the throttle time and the number of brokers.
        for (version, head, left) in [
            (4, &[0, 0, 0, 0, 0, 0, 0, 0, 0, 0x20, 0, 0][..], 2 << 20),
            (12, &[0, 0, 0, 0, 0, 0, 0, 0, 0, 0x81, 0x80, 0x80, 1], 16 << 20),
        ] {
            let error = decode_response::<MetadataResponse>([head, &vec![1; left]].concat().into(), version);
            assert_eq!(error.unwrap_err().0, format!("it claims a length of 2097152 with {left} bytes left"));
        }
    }

    #[test]
    fn records_and_values_of_any_size_arrive_unchanged() {
        let partition = |len| PartitionData::default().with_records(Some(vec![7; len].into()));
        let topic = FetchableTopicResponse::default().with_partitions([2 << 20, 0, 20_000].map(partition).into());
        let response = FetchResponse::default().with_session_id(i32::MAX).with_responses(vec![topic]);
        for version in [11, 12] {
            let frame = Bytes::from(response_frame(1, version, &response)).slice(4..);
            assert!(decode_response::<FetchResponse>(frame, version).unwrap() == response);
        }
    }

    #[test]
    fn fields_count_against_their_limit_and_strings_do_not() {
        let response = MetadataResponse::default().with_cluster_id(Some("c".repeat(1000).into()));
        let body = Bytes::from(response_frame(1, 4, &response)).slice(8..);
        let passes = |allowed: usize| {
            let mut guarded = Guarded::new(&body, Pass::FindLengths, BTreeSet::new());
            guarded.limit = body.len() - allowed;
            MetadataResponse::decode(&mut guarded, 4).is_ok()
        };
        assert_eq!([17, 18].map(passes), [false, true]);
    }
}
