//! Where an ACL applies: anywhere, at an address, or in a network such as `10.0.0.0/8`.

use std::net::IpAddr;
use std::sync::Arc;

use super::WILDCARD;
use crate::types::codec::{Codec, Malformed};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Host {
    /// As it was given, which is how filters know it.
    text: Arc<str>,
    /// With the number of leading bits that count.
    network: Option<(IpAddr, u32)>,
}

impl Host {
    pub fn new(text: &str) -> Self {
        Self { text: text.into(), network: network(text) }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Kafka stores a host's name too, though it never resolves one.
    pub fn can_match(&self) -> bool {
        self.network.is_some() || self.is_wildcard()
    }

    pub(super) fn is_wildcard(&self) -> bool {
        self.text() == WILDCARD
    }

    pub(super) fn covers(&self, peer: IpAddr) -> bool {
        let Some((base, bits)) = self.network else { return self.is_wildcard() };
        match (base, peer) {
            (IpAddr::V4(base), IpAddr::V4(peer)) => (base.to_bits() ^ peer.to_bits()).leading_zeros() >= bits,
            (IpAddr::V6(base), IpAddr::V6(peer)) => (base.to_bits() ^ peer.to_bits()).leading_zeros() >= bits,
            _ => false,
        }
    }
}

fn network(text: &str) -> Option<(IpAddr, u32)> {
    let (address, bits) = text.split_once('/').map_or((text, None), |(address, bits)| (address, Some(bits)));
    let address = address.parse::<IpAddr>().ok()?.to_canonical();
    let width = if address.is_ipv4() { 32 } else { 128 };
    let bits = bits.map_or(Some(width), |bits| bits.parse().ok())?;
    (bits <= width).then_some((address, bits))
}

impl Codec for Host {
    fn put(&self, out: &mut Vec<u8>) {
        self.text.put(out);
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        String::get(input).map(|text| Self::new(&text))
    }
}
