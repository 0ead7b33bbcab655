//! A request whose shape has been checked, and the coding of it and its answer.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Decodable;

use super::SERVED;
use super::answer::Answer;
use crate::protocol::guard::{self, Measure, ShapeError};
use crate::protocol::output::Output;

/// What an array item of a request takes once it is decoded and has its place in the response, roughly.
const BYTES_PER_ITEM: usize = 256;

/// Why a connection is closed. The protocol has no way to answer these.
#[derive(Debug, thiserror::Error)]
pub enum Fatal {
    #[error("a request is too short to have a header")]
    NoHeader,
    #[error("version {version} of API {key} is not served")]
    NotServed { key: i16, version: i16 },
    #[error("a {0:?} request is malformed: {1}")]
    Shape(ApiKey, ShapeError),
    #[error("a {0:?} request or its response cannot be coded: {1}")]
    Coding(ApiKey, anyhow::Error),
    #[error("a produce with acks=0 failed with {0:?}, which only closing can tell the client")]
    Unanswerable(crate::types::ErrorCode),
}

/// The version to code a message as. Two are newer than kafka-protocol: ListOffsets 11 has the fields of 10, and
/// DescribeLogDirs 5 adds only a flag to the response, which its handler writes.
fn layout(api: ApiKey, version: i16) -> i16 {
    match api {
        ApiKey::ListOffsets => version.min(10),
        ApiKey::DescribeLogDirs => version.min(4),
        _ => version,
    }
}

pub struct Call {
    pub api: ApiKey,
    pub(super) version: i16,
    pub(super) correlation_id: i32,
    /// Read only for the requests that make a group's member.
    pub(super) client_id: Option<Arc<str>>,
    pub(super) body: Bytes,
    items: usize,
    pub(super) received: Duration,
    pub(super) throttle_ms: i32,
}

impl Call {
    pub fn parse(mut frame: Bytes) -> Result<Self, Fatal> {
        let &[k0, k1, v0, v1, c0, c1, c2, c3] = frame.first_chunk().ok_or(Fatal::NoHeader)?;
        let (key, version) = (i16::from_be_bytes([k0, k1]), i16::from_be_bytes([v0, v1]));
        let (api, versions) =
            SERVED.iter().find(|(api, _)| *api as i16 == key).ok_or(Fatal::NotServed { key, version })?;
        let Measure { body_start, items, mended } = match api {
            _ if versions.contains(&version) => {
                guard::measure(*api, layout(*api, version), &frame).map_err(|e| Fatal::Shape(*api, e))?
            }
            ApiKey::ApiVersions => Measure { body_start: frame.len(), items: 0, mended: None },
            _ => return Err(Fatal::NotServed { key, version }),
        };
        let is_membership = matches!(api, ApiKey::JoinGroup | ApiKey::ConsumerGroupHeartbeat);
        let client_id = is_membership.then(|| guard::client_id(&frame)).flatten().map(Arc::from);
        bytes::Buf::advance(&mut frame, body_start);
        let correlation_id = i32::from_be_bytes([c0, c1, c2, c3]);
        Ok(Self {
            api: *api,
            version,
            correlation_id,
            client_id,
            body: mended.map_or(frame, Bytes::from),
            items,
            received: Duration::ZERO,
            throttle_ms: 0,
        })
    }

    pub fn body_len(&self) -> usize {
        self.body.len()
    }

    /// The memory that serving it takes, apart from what the broker adds to the answer.
    pub fn weight(&self) -> usize {
        self.body.len() + self.items * BYTES_PER_ITEM
    }

    /// Whether the answer may wait for records or for other clients.
    pub fn may_wait(&self) -> bool {
        matches!(self.api, ApiKey::Fetch | ApiKey::JoinGroup | ApiKey::SyncGroup)
    }

    /// Lets go of the receive buffer that this request shares with others, since it may be held for long.
    pub fn detach(&mut self) {
        if !self.body.is_unique() {
            self.body = Bytes::copy_from_slice(&self.body);
        }
    }

    pub fn decode<R: Decodable>(&self) -> Result<R, Fatal> {
        R::decode(&mut self.body.clone(), layout(self.api, self.version))
            .map_err(|error| Fatal::Coding(self.api, error))
    }

    pub(super) fn answer(&self, mut response: impl Answer) -> Result<Output, Fatal> {
        let mut out = Output::default();
        response.set_throttle(self.throttle_ms);
        out.error = response.first_error();
        let pushed = out.push_response(self.correlation_id, layout(self.api, self.version), &response);
        pushed.map(|()| out).map_err(|error| Fatal::Coding(self.api, error))
    }
}
