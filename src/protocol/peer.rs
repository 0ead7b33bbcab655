//! How nodes talk to each other. A link starts as a Kafka connection, so that a listener's security covers it.
//! One request with a private API key then turns it into a stream of our own messages, in both directions.

use std::io;

use bytes::Bytes;

use crate::env::{Env, Link, Role};
use crate::types::codec::{Codec, stored_fields, stored_variants};
use crate::types::{Id, NodeId, ShardId};

/// Far from Kafka's keys and from those of its forks.
const API_KEY: i16 = 0x0B0B;
/// Covers the hello and every message that follows it.
const VERSION: i16 = 1;
/// Correlation id 0, and a null client id.
const HEADER_END: [u8; 6] = [0, 0, 0, 0, 0xff, 0xff];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    pub node: NodeId,
    pub purpose: Purpose,
}
stored_fields!(Hello { node, purpose });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// From one voter to another.
    Quorum {},
    /// From a broker to the active controller.
    Session {},
    /// From a follower to one shard of its leader. A stale address may take it to another broker than `to`.
    Replicate { to: NodeId, incarnation: Id, broker_epoch: i64, shard: ShardId },
    /// From one shard of a broker, with markers and confirmations. Its later links have higher serials.
    Transact { to: NodeId, incarnation: Id, broker_epoch: i64, shard: ShardId, serial: u64 },
    /// From a controller to a bootstrap server, to learn who is there.
    Introduction {},
    /// From a broker that works out consumers' lag.
    Watermarks { to: NodeId, incarnation: Id },
}

impl Purpose {
    /// The shard that serves it, if it is meant for a broker.
    pub fn shard(self) -> Option<ShardId> {
        match self {
            Self::Replicate { shard, .. } | Self::Transact { shard, .. } => Some(shard),
            Self::Watermarks { .. } => Some(ShardId(0)),
            Self::Quorum {} | Self::Session {} | Self::Introduction {} => None,
        }
    }
}
stored_variants!(Purpose {
    1 => Quorum {},
    2 => Session {},
    3 => Replicate { to, incarnation, broker_epoch, shard },
    4 => Transact { to, incarnation, broker_epoch, shard, serial },
    5 => Introduction {},
    6 => Watermarks { to, incarnation },
});

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadHello {
    #[error("another node speaks version {0} of the protocol between nodes, and this one only {VERSION}")]
    Version(i16),
    #[error("another node's first message is malformed")]
    Malformed,
}

impl Hello {
    pub fn frame(&self) -> Bytes {
        let mut frame = (API_KEY, VERSION).to_bytes();
        frame.extend(HEADER_END);
        self.put(&mut frame);
        frame.into()
    }

    /// `None` for an ordinary Kafka request.
    pub fn parse(frame: &[u8]) -> Option<Result<Self, BadHello>> {
        let mut rest = frame.strip_prefix(&API_KEY.to_be_bytes())?;
        Some(match i16::get(&mut rest) {
            Ok(version) if version != VERSION => Err(BadHello::Version(version)),
            _ => rest.strip_prefix(&HEADER_END).and_then(|body| Self::from_bytes(body).ok()).ok_or(BadHello::Malformed),
        })
    }
}

pub async fn dial<E: Env>(env: &E, host: &str, port: u16, hello: &Hello) -> io::Result<E::Link> {
    let is_for_broker = hello.purpose.shard().is_some();
    let link = env.connect_to(if is_for_broker { Role::Broker } else { Role::Controller }, host, port).await?;
    link.send(vec![hello.frame()]).await?;
    Ok(link)
}

pub async fn send<T: Codec>(link: &impl Link, message: &T) -> io::Result<()> {
    link.send(vec![message.to_bytes().into()]).await
}

pub async fn receive<T: Codec>(link: &impl Link) -> io::Result<T> {
    Ok(T::from_bytes(&link.receive().await?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hello_is_told_from_a_kafka_request_and_from_a_newer_one() {
        let hello = Hello { node: NodeId(7), purpose: Purpose::Session {} };
        let mut frame = hello.frame().to_vec();
        assert_eq!(Hello::parse(&frame), Some(Ok(hello)));
        assert_eq!(Hello::parse(&[0, 18, 0, 0, 0, 0, 0, 1]), None);
        for len in 2..frame.len() {
            assert_eq!(Hello::parse(&frame[..len]), Some(Err(BadHello::Malformed)));
        }
        frame[3] = 9;
        assert_eq!(Hello::parse(&frame), Some(Err(BadHello::Version(9))));
    }
}
