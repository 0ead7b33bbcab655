//! Reads a Fetch request in place. A client without a session names all its partitions in each, and the tree that
//! kafka-protocol builds of them costs more than serving the few that have changed.

#[cfg(any(test, fuzzing))]
pub mod comparison;

use anyhow::{Context, Result, ensure};

use super::cursor::{Cursor, TopicKey};

pub const LOG_START_FROM: i16 = 5;
pub const SESSIONS_FROM: i16 = 7;
const LEADER_EPOCH_FROM: i16 = 9;
pub const RACK_FROM: i16 = 11;
pub const FLEXIBLE_FROM: i16 = 12;
pub const TOPIC_IDS_FROM: i16 = 13;
const REPLICA_STATE_FROM: i16 = 15;
pub const ENDPOINTS_FROM: i16 = 16;
/// The first version of each of a partition's tagged fields, by tag. None of them is used.
const PARTITION_TAGS_FROM: [i16; 2] = [17, 18];
const CLUSTER_ID_TAG: usize = 0;
const REPLICA_STATE_TAG: usize = 1;

#[derive(Debug, PartialEq, Eq)]
pub struct Head {
    pub max_wait_ms: i32,
    pub min_bytes: i32,
    pub max_bytes: i32,
    pub isolation_level: i8,
    pub session_id: i32,
    pub session_epoch: i32,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Partition {
    pub index: i32,
    pub leader_epoch: i32,
    pub offset: i64,
    pub last_epoch: i32,
    pub max_bytes: i32,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Sender<'a> {
    pub replica_id: i32,
    pub rack: &'a str,
}

/// The calls follow the request's layout: `head`, `partitions`, `forgotten` and `sender`.
pub struct Reader<'a> {
    cursor: Cursor<'a>,
    version: i16,
    replica_id: i32,
}

impl<'a> Reader<'a> {
    pub fn new(body: &'a [u8], version: i16) -> Self {
        Self { cursor: Cursor::new(body, version >= FLEXIBLE_FROM), version, replica_id: -1 }
    }

    pub fn head(&mut self) -> Result<Head> {
        let cursor = &mut self.cursor;
        if self.version < REPLICA_STATE_FROM {
            self.replica_id = cursor.i32()?;
        }
        let (max_wait_ms, min_bytes, max_bytes) = (cursor.i32()?, cursor.i32()?, cursor.i32()?);
        let isolation_level = i8::from_be_bytes(cursor.fixed()?);
        let (session_id, session_epoch) =
            if self.version >= SESSIONS_FROM { (cursor.i32()?, cursor.i32()?) } else { (0, -1) };
        Ok(Head { max_wait_ms, min_bytes, max_bytes, isolation_level, session_id, session_epoch })
    }

    pub fn partitions(&mut self, mut visit: impl FnMut(TopicKey<'a>, Partition) -> Result<()>) -> Result<()> {
        let version = self.version;
        self.topics(|cursor, topic| {
            let index = cursor.i32()?;
            let leader_epoch = if version >= LEADER_EPOCH_FROM { cursor.i32()? } else { -1 };
            let offset = cursor.i64()?;
            let last_epoch = if version >= FLEXIBLE_FROM { cursor.i32()? } else { -1 };
            if version >= LOG_START_FROM {
                cursor.i64()?;
            }
            let max_bytes = cursor.i32()?;
            cursor.tags(|cursor, tag, len| {
                PARTITION_TAGS_FROM.get(tag).map_or(Ok(()), |&from| check_tag(tag, version, from))?;
                cursor.take(len).map(drop)
            })?;
            visit(topic, Partition { index, leader_epoch, offset, last_epoch, max_bytes })
        })
    }

    pub fn forgotten(&mut self, mut visit: impl FnMut(TopicKey<'a>, i32) -> Result<()>) -> Result<()> {
        if self.version < SESSIONS_FROM { Ok(()) } else { self.topics(|cursor, topic| visit(topic, cursor.i32()?)) }
    }

    pub fn sender(mut self) -> Result<Sender<'a>> {
        let rack = if self.version >= RACK_FROM { self.cursor.text()?.context("the rack is null")? } else { "" };
        self.cursor.tags(|cursor, tag, len| match tag {
            // The guard may have mended its text, which leaves the size wrong.
            CLUSTER_ID_TAG => cursor.text().map(drop),
            REPLICA_STATE_TAG => {
                check_tag(tag, self.version, REPLICA_STATE_FROM)?;
                Cursor::new(cursor.take(len)?, true).i32().map(|id| self.replica_id = id)
            }
            _ => cursor.take(len).map(drop),
        })?;
        Ok(Sender { replica_id: self.replica_id, rack })
    }

    /// `read_item` is called for each item of each topic.
    fn topics(&mut self, mut read_item: impl FnMut(&mut Cursor<'a>, TopicKey<'a>) -> Result<()>) -> Result<()> {
        let cursor = &mut self.cursor;
        for _ in 0..cursor.length()?.context("the topics are null")? {
            let topic = cursor.topic_key(self.version >= TOPIC_IDS_FROM)?;
            for _ in 0..cursor.length()?.context("a topic's partitions are null")? {
                read_item(cursor, topic)?;
            }
            cursor.skip_tags()?;
        }
        Ok(())
    }
}

/// Kafka skips a tag that it does not know, but refuses one of a later version.
fn check_tag(tag: usize, version: i16, from: i16) -> Result<()> {
    ensure!(version >= from, "version {version} has no tag {tag}");
    Ok(())
}
