//! Kafka's requests, taken as a connection takes them. The seeds are derived from the registered handlers.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::ByteBuf;

use super::Case;
use crate::api::{Call, Fatal, samples};
use crate::protocol::{fetch, produce};

pub(super) const CASES: &[Case] = &[Case { check, seeds }];

type Decode = fn(&mut &[u8], i16) -> anyhow::Result<()>;

static DECODERS: LazyLock<BTreeMap<i16, Decode>> =
    LazyLock::new(|| samples(0).into_iter().map(|sample| (sample.api as i16, sample.decode)).collect());

/// What a handler's decoder would be given.
struct Body(Bytes, i16);

impl Decodable for Body {
    fn decode<B: ByteBuf>(input: &mut B, version: i16) -> anyhow::Result<Self> {
        Ok(Self(input.copy_to_bytes(input.remaining()), version))
    }
}

fn check(frame: &[u8]) -> Option<()> {
    let call = Call::parse(Bytes::copy_from_slice(frame)).ok()?;
    let Body(body, version) = call.decode().ok()?;
    if call.api == ApiKey::Produce {
        assert_eq!(produce::comparison::read(&body, version).ok(), produce::comparison::decode(&body, version).ok());
    }
    if call.api == ApiKey::Fetch {
        assert_eq!(fetch::comparison::read(&body, version).ok(), fetch::comparison::decode(&body, version).ok());
    }
    DECODERS[&(call.api as i16)](&mut &body[..], version).ok()
}

fn seeds() -> Vec<Vec<u8>> {
    let frames = samples(1).into_iter().map(|sample| sample.frame);
    frames.filter(|frame| !matches!(Call::parse(frame.clone().into()), Err(Fatal::NotServed { .. }))).collect()
}
