//! The subscriptions and assignments that consumers pass through the classic protocol as bytes.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use crate::coordinator::fields::{Reader, Writer};
use crate::metadata::Image;
use crate::types::PartitionId;

pub const PROTOCOL_TYPE: &str = "consumer";
/// Later versions only add fields at the end.
const LATEST_VERSION: i16 = 3;

type Named<'a> = Vec<(&'a str, Vec<i32>)>;

pub struct Subscription<'a> {
    pub version: i16,
    pub topics: BTreeSet<&'a str>,
    pub owned: Named<'a>,
    pub rack: Option<&'a str>,
}

impl<'a> Subscription<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut r = Reader::new(bytes);
        let version = r.i16().filter(|&version| version >= 0)?.min(LATEST_VERSION);
        let topics = r.array(Reader::text)?;
        let _user_data = r.blob()?;
        let owned = if version >= 1 { partitions(&mut r)? } else { Vec::new() };
        let _generation = if version >= 2 { r.i32()? } else { -1 };
        let rack = if version >= 3 { r.nullable_text()? } else { None };
        Some(Self { version, topics, owned, rack: rack.filter(|rack| !rack.is_empty()) })
    }
}

#[derive(Default)]
pub struct ClassicAssignment<'a> {
    pub partitions: Named<'a>,
    pub user_data: &'a [u8],
}

impl<'a> ClassicAssignment<'a> {
    /// A member that was given no bytes has no partitions.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        if bytes.is_empty() {
            return Some(Self::default());
        }
        let mut r = Reader::new(bytes);
        r.i16().filter(|&version| version >= 0)?;
        Some(Self { partitions: partitions(&mut r)?, user_data: r.blob()? })
    }
}

fn partitions<'a>(r: &mut Reader<'a>) -> Option<Named<'a>> {
    r.array(|r| Some((r.text()?, r.array(Reader::i32)?)))
}

/// Leaves out partitions that do not exist.
pub fn resolve(named: &Named, image: &Image) -> BTreeSet<PartitionId> {
    let known = named.iter().filter_map(|(name, indexes)| Some((image.topic_named(name)?.id, indexes)));
    let ids = known.flat_map(|(topic, indexes)| indexes.iter().map(move |&index| PartitionId { topic, index }));
    ids.filter(|&id| image.partition(id).is_some()).collect()
}

pub fn encode_assignment<'a>(partitions: impl Iterator<Item = &'a PartitionId>, version: i16, image: &Image) -> Bytes {
    let mut named = BTreeMap::<&str, Vec<i32>>::new();
    for id in partitions {
        if let Some(topic) = image.topic(id.topic) {
            named.entry(&topic.name).or_default().push(id.index);
        }
    }
    let mut out = Vec::new();
    let no_user_data = -1;
    Writer::new(&mut out, version, false)
        .array(named, |w, (name, indexes)| w.text(name).array(indexes, Writer::i32))
        .i32(no_user_data);
    out.into()
}
