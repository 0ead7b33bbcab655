//! A request whose shape has been checked, and the coding of it and its answer.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Decodable;

use super::answer::Answer;
use super::convert::code_and_message;
use super::handler::{Handler, Spec};
use crate::controller::Rejection;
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

pub struct Call {
    pub api: ApiKey,
    pub(super) spec: &'static Spec,
    pub(super) version: i16,
    pub(super) correlation_id: i32,
    /// Read only if the handler uses it.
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
        let spec = Spec::find(key).ok_or(Fatal::NotServed { key, version })?;
        let (api, layout) = (spec.api(), version.min(spec.newest_layout));
        let Measure { body, items, mended } = match api {
            _ if spec.versions.contains(&version) => {
                guard::request(api, layout, spec.shape, &frame).map_err(|error| Fatal::Shape(api, error))?
            }
            ApiKey::ApiVersions => Measure { body: frame.len()..frame.len(), items: 0, mended: None },
            _ => return Err(Fatal::NotServed { key, version }),
        };
        let client_id = spec.uses_client_id.then(|| guard::client_id(&frame)).flatten().map(Arc::from);
        bytes::Buf::advance(&mut frame, body.start);
        let correlation_id = i32::from_be_bytes([c0, c1, c2, c3]);
        Ok(Self {
            api,
            spec,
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
        self.spec.may_wait
    }

    /// Lets go of the receive buffer that this request shares with others, since it may be held for long.
    pub fn detach(&mut self) {
        if !self.body.is_unique() {
            self.body = Bytes::copy_from_slice(&self.body);
        }
    }

    fn layout(&self) -> i16 {
        self.version.min(self.spec.newest_layout)
    }

    pub fn decode<R: Decodable>(&self) -> Result<R, Fatal> {
        R::decode(&mut self.body.clone(), self.layout()).map_err(|error| Fatal::Coding(self.api, error))
    }

    pub(super) fn answer(&self, mut response: impl Answer) -> Result<Output, Fatal> {
        let mut out = Output::default();
        response.set_throttle(self.throttle_ms);
        out.error = response.first_error();
        let pushed = out.push_response(self.correlation_id, self.layout(), &response);
        pushed.map(|()| out).map_err(|error| Fatal::Coding(self.api, error))
    }

    pub(super) fn refuse<H: Handler>(&self, why: Rejection) -> Result<Output, Fatal> {
        let (code, message) = code_and_message::<()>(&Err(why));
        self.answer(H::refusal(self, code, message)?)
    }

    pub(super) fn not_served(&self) -> Fatal {
        Fatal::NotServed { key: self.api as i16, version: self.version }
    }
}
