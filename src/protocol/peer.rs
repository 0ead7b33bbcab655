//! How nodes talk to each other. A link starts as a Kafka connection, so that a listener's security covers it.
//! One request with a private API key then turns it into a stream of our own messages, in both directions.
//!
//! Its version covers the hello and every message that follows, and stands for a level. A controller is first asked by
//! ApiVersions which it speaks. Brokers speak that of the finalized level to each other.

use std::io;
use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;

use crate::env::{Env, Link, Role};
use crate::types::codec::{Codec, stored_fields, stored_variants};
use crate::types::level::unsupported;
use crate::types::{Id, Level, NodeId, ShardId};

/// Far from Kafka's keys and from those of its forks.
pub const API_KEY: i16 = 0x0B0B;
/// Correlation id 0, and a null client id.
const HEADER_END: [u8; 6] = [0, 0, 0, 0, 0xff, 0xff];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    pub node: NodeId,
    pub purpose: Purpose,
    /// It travels as the request's version.
    pub level: Level,
}
stored_fields!(Hello { node, purpose, level });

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
    /// From a damaged replica to one shard that has another. It needs level 4.
    Repair { to: NodeId, incarnation: Id, shard: ShardId },
}

impl Purpose {
    /// The shard that serves it, if it is meant for a broker.
    pub fn shard(self) -> Option<ShardId> {
        match self {
            Self::Replicate { shard, .. } | Self::Transact { shard, .. } | Self::Repair { shard, .. } => Some(shard),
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
    7 => Repair { to, incarnation, shard },
});

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadHello {
    #[error("another node speaks version {0} of the protocol between nodes, which this release does not know")]
    Version(i16),
    #[error("another node's first message is malformed")]
    Malformed,
}

impl Hello {
    pub fn frame(&self) -> Bytes {
        let mut frame = (API_KEY, self.level.formats().protocol).to_bytes();
        frame.extend(HEADER_END);
        (self.node, self.purpose).put(&mut frame);
        frame.into()
    }

    /// `None` for an ordinary Kafka request.
    pub fn parse(frame: &[u8]) -> Option<Result<Self, BadHello>> {
        let mut rest = frame.strip_prefix(&API_KEY.to_be_bytes())?;
        Some(i16::get(&mut rest).or(Err(BadHello::Malformed)).and_then(|version| {
            let level = Level::SUPPORTED.into_iter().find(|level| level.formats().protocol == version);
            let level = level.ok_or(BadHello::Version(version))?;
            let body = rest.strip_prefix(&HEADER_END).and_then(|body| Codec::from_bytes(body).ok());
            body.map(|(node, purpose)| Self { node, purpose, level }).ok_or(BadHello::Malformed)
        }))
    }
}

/// The two ends of a link have no level in common.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mismatch {
    #[error("{}", unsupported(format_args!("a newer {}", Level::FEATURE), *.0))]
    WeAreOlder(Level),
    #[error("it does not support {0}, which is finalized or is the oldest that this release speaks")]
    TheyAreOlder(Level),
}

impl Mismatch {
    pub fn behind(error: &io::Error) -> Option<&Self> {
        error.get_ref()?.downcast_ref()
    }
}

pub async fn dial_broker<E: Env>(env: &E, host: &str, port: u16, hello: &Hello) -> io::Result<E::Link> {
    let link = env.connect_to(Role::Broker, host, port).await?;
    link.send(vec![hello.frame()]).await?;
    Ok(link)
}

/// Gives the link, and the newest of `levels` that the controller supports too.
pub async fn dial_controller<E: Env>(
    env: &E,
    (host, port): (&str, u16),
    node: NodeId,
    purpose: Purpose,
    levels: RangeInclusive<Level>,
) -> io::Result<(E::Link, Level)> {
    let link = env.connect_to(Role::Controller, host, port).await?;
    send(&link, &((ApiKey::ApiVersions as i16, 0_i16), (0_i32, -1_i16))).await?;
    let (_correlation_and_error, served): ((i32, i16), Vec<(i16, _)>) = receive(&link).await?;
    // Builds from before feature levels do not list the key.
    let (oldest, newest): (i16, i16) = served.into_iter().find(|&(key, _)| key == API_KEY).unwrap_or_default().1;
    let level = agree(levels, oldest..=newest).map_err(io::Error::other)?;
    link.send(vec![Hello { node, purpose, level }.frame()]).await?;
    Ok((link, level))
}

fn agree(ours: RangeInclusive<Level>, theirs: RangeInclusive<i16>) -> Result<Level, Mismatch> {
    let common = Level::SUPPORTED.into_iter().rfind(|it| ours.contains(it) && theirs.contains(&it.formats().protocol));
    common.ok_or(match ours.end().formats().protocol < *theirs.start() {
        true => Mismatch::WeAreOlder(*ours.end()),
        false => Mismatch::TheyAreOlder(Level::OLDEST.max(*ours.start())),
    })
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
        let hello = Hello { node: NodeId(7), purpose: Purpose::Session {}, level: Level::Three };
        let mut frame = hello.frame().to_vec();
        assert_eq!(Hello::parse(&frame), Some(Ok(hello)));
        assert_eq!(Hello::parse(&[0, 18, 0, 0, 0, 0, 0, 1]), None);
        for len in 2..frame.len() {
            assert_eq!(Hello::parse(&frame[..len]), Some(Err(BadHello::Malformed)));
        }
        frame[3] = 9;
        assert_eq!(Hello::parse(&frame), Some(Err(BadHello::Version(9))));
    }

    #[test]
    fn a_link_speaks_the_newest_level_that_both_ends_have() {
        use Level::{Four, One, Three};
        let agreed = [0..=2, 2..=3, 3..=7].map(|theirs| agree(Three..=Four, theirs));
        assert_eq!(agreed, [Ok(Three), Ok(Four), Ok(Four)]);
        assert_eq!(agree(Three..=Three, 2..=3), Ok(Three));
        assert_eq!(agree(Three..=Four, 4..=5), Err(Mismatch::WeAreOlder(Four)));
        assert_eq!(agree(Four..=Four, 2..=2), Err(Mismatch::TheyAreOlder(Four)));
        assert_eq!(agree(One..=Four, 0..=1), Err(Mismatch::TheyAreOlder(Three)));
    }
}
