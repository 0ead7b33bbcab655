//! Kafka's requests, taken as a connection takes them. The table of served APIs and the guard's samples drive it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::ByteBuf;

use super::Case;
use crate::api::{Call, SERVED};
use crate::protocol::fetch::comparison;
use crate::protocol::guard::samples::{self, Sample};
use crate::protocol::produce::gist;
use crate::types::codec::Codec;

pub(super) const CASES: &[Case] = &[Case { check, seeds }];

type Decode = fn(&mut &[u8], i16) -> anyhow::Result<()>;

static DECODERS: LazyLock<BTreeMap<i16, Decode>> =
    LazyLock::new(|| samples::all(0).into_iter().map(|sample| (sample.api as i16, sample.decode)).collect());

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
        assert_eq!(gist::read(&body, version).ok(), gist::decode(&body, version).ok());
    }
    if call.api == ApiKey::Fetch {
        assert_eq!(comparison::read(&body, version).ok(), comparison::decode(&body, version).ok());
    }
    DECODERS[&(call.api as i16)](&mut &body[..], version).ok()
}

fn seeds() -> Vec<Vec<u8>> {
    let (samples, mut seeds) = (samples::all(1), Vec::new());
    for (api, versions) in SERVED {
        let before = seeds.len();
        let served = samples.iter().filter(|sample| sample.api == *api && versions.contains(&sample.version));
        for Sample { version, frame, .. } in served {
            // A sample's header leaves out its key and version.
            seeds.push([&(*api as i16, *version).to_bytes(), &frame[4..]].concat());
        }
        assert!(seeds.len() > before, "{api:?} is served, and the guard has no sample of it");
    }
    seeds
}
