//! A client's side of the bytes: requests into frames, and responses out of them.
//!
//! kafka-protocol allocates for whatever count an array claims. Responses need no table of shapes to prevent that,
//! since the decoder itself can be run on a buffer that shows it no length beyond the bytes that are left.

use std::ops::Range;

use anyhow::Result;
use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::buf::ByteBuf;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

use super::varint;

pub const CLIENT_ID: &str = "bobbin";
/// A varint may also be the number of a tag, and vendors number theirs from 10,000.
const MAX_TAG: usize = 1 << 14;

#[derive(Debug, thiserror::Error)]
#[error("the answer is malformed: {0}")]
pub struct BadResponse(pub String);

/// Appends a whole frame, size included.
pub fn encode_request<R: Request>(request: &R, version: i16, correlation_id: i32, out: &mut Vec<u8>) -> Result<()> {
    encode_request_as(CLIENT_ID.into(), request, version, correlation_id, out)
}

pub fn encode_request_as<R: Request>(
    client_id: StrBytes,
    request: &R,
    version: i16,
    correlation_id: i32,
    out: &mut Vec<u8>,
) -> Result<()> {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(client_id))
        .encode(out, R::header_version(version))?;
    request.encode(out, version)?;
    let size = i32::try_from(out.len() - start - 4)?;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
    Ok(())
}

/// Renumbers a frame that `encode_request` made.
pub fn set_correlation_id(frame: &mut [u8], correlation_id: i32) {
    frame[8..12].copy_from_slice(&correlation_id.to_be_bytes());
}

/// `frame` has no size prefix.
pub fn decode_response<R: Decodable + HeaderVersion>(mut frame: Bytes, version: i16) -> Result<R, BadResponse> {
    fn decode<R: Decodable + HeaderVersion>(input: &mut impl ByteBuf, version: i16) -> Result<R> {
        ResponseHeader::decode(input, R::header_version(version))?;
        R::decode(input, version)
    }
    let mut guarded = Guarded { rest: frame.clone(), hidden: None };
    let outcome = match (decode(&mut guarded, version), guarded.hidden) {
        // None of the hidden numbers was a length, so the true bytes lead the decoder down the same path.
        (Ok(_), Some(_)) => decode(&mut frame, version),
        (Err(_), Some((claimed, left))) if left == guarded.rest.len() => {
            return Err(BadResponse(format!("it claims a length of {claimed} with {left} bytes left")));
        }
        (outcome, _) => outcome,
    };
    outcome.map_err(|error| BadResponse(format!("{error:#}")))
}

/// Hides each number that would be a false length, since every byte and every item takes at least a byte.
struct Guarded {
    rest: Bytes,
    /// The last such number, and how many bytes were left after it.
    hidden: Option<(usize, usize)>,
}

impl Buf for Guarded {
    /// It may be a length, or a value such as a port. As -2 the decoder refuses the one and takes the other.
    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        let number = self.rest.try_get_i32()?;
        if number > 0 && number as usize > self.rest.len() {
            self.hidden = Some((number as usize, self.rest.len()));
            return Ok(-2);
        }
        Ok(number)
    }

    /// The decoder reads only varints and booleans so. A compact length is one more than what it counts.
    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        let mut after = &self.rest[..];
        let number = varint::read_u32(&mut after).map(|number| number as usize);
        let available = after.len();
        match number {
            Some(number) if number <= MAX_TAG.max(available + 1) => return self.rest.try_get_u8(),
            Some(number) => {
                self.rest.advance(self.rest.len() - available);
                self.hidden = Some((number - 1, available));
            }
            None => {}
        }
        Err(TryGetError { requested: available + 1, available })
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
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.rest.slice(range)
    }

    fn get_bytes(&mut self, count: usize) -> Bytes {
        self.rest.split_to(count)
    }
}
