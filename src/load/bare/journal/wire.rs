//! Produce v9 with one batch and Fetch v12, read and written in place.

use anyhow::{Result, bail, ensure};
use bytes::BufMut;

use crate::load::bare::topics::{Topic, set_len};
use crate::protocol::batch::Header;
use crate::protocol::cursor::{Cursor, TopicKey};
use crate::protocol::{fetch, produce, varint};
use crate::types::Offset;

pub const PRODUCE_VERSION: i16 = 9;
pub const FETCH_VERSION: i16 = 12;
const NO_TAGS: u8 = 0;
const NULL: u8 = 0;
const EMPTY: u8 = 1;
const ONE_ITEM: u8 = 2;
const SESSION_ID: i32 = 1;

/// The correlation id and the body, if the request has this version.
fn read_header(request: &[u8], version: i16) -> Result<(i32, &[u8])> {
    // The client id is never compact.
    let mut header = Cursor::new(request, false);
    let (_api_key, has, correlation_id, _client_id) = (header.i16()?, header.i16()?, header.i32()?, header.text()?);
    ensure!(has == version && header.fixed()? == [NO_TAGS], "its header differs");
    Ok((correlation_id, header.take(header.remaining())?))
}

/// The correlation id, the topic, the partition and the batch.
pub fn read_produce(request: &[u8]) -> Result<(i32, &str, i32, &[u8])> {
    let (correlation_id, body) = read_header(request, PRODUCE_VERSION)?;
    let mut reader = produce::Reader::new(body, PRODUCE_VERSION);
    let (1, (TopicKey::Name(topic), 1)) = (reader.head()?.topics, reader.topic()?) else { bail!("it has more") };
    let (partition, batch) = reader.partition()?;
    Ok((correlation_id, topic, partition, batch))
}

/// The correlation id, and whether the fetch opens a session.
pub fn read_fetch(request: &[u8]) -> Result<(i32, bool)> {
    let (correlation_id, body) = read_header(request, FETCH_VERSION)?;
    Ok((correlation_id, fetch::Reader::new(body, FETCH_VERSION).head()?.session_epoch == 0))
}

pub fn put_acknowledgement(out: &mut Vec<u8>, correlation_id: i32, topic: &Topic, partition: i32, offset: Offset) {
    put_frame(out, correlation_id, |out| {
        put_partition(out, topic, partition);
        out.put_i64(offset.0);
        out.put_i64(-1); // The time of the append.
        out.put_i64(0); // The log's start.
        out.put_slice(&[EMPTY, NULL, NO_TAGS, NO_TAGS]); // No errors of records, and no message.
        out.put_i32(0); // No throttling.
    });
}

/// With at most one batch, of that topic and partition.
pub fn put_fetched(out: &mut Vec<u8>, correlation_id: i32, news: Option<(&Topic, i32, &[u8])>) {
    put_frame(out, correlation_id, |out| {
        out.put_bytes(0, 6); // No throttling or error.
        out.put_i32(SESSION_ID);
        let Some((topic, partition, batch)) = news else { return out.put_u8(EMPTY) };
        let end = Header::parse(batch).expect("it has been checked").next_offset();
        put_partition(out, topic, partition);
        out.put_i64(end.0);
        out.put_i64(end.0);
        out.put_i64(0); // The log's start.
        out.put_u8(NULL); // No aborted transaction.
        out.put_i32(-1); // No preferred replica.
        put_compact(out, batch);
        out.put_slice(&[NO_TAGS, NO_TAGS]);
    });
}

fn put_frame(out: &mut Vec<u8>, correlation_id: i32, put_fields: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.put_i32(0);
    out.put_i32(correlation_id);
    out.put_u8(NO_TAGS);
    put_fields(out);
    out.put_u8(NO_TAGS);
    set_len(&mut out[start..], 0);
}

/// One topic with one partition, up to the end of its error code.
fn put_partition(out: &mut Vec<u8>, topic: &Topic, partition: i32) {
    out.put_u8(ONE_ITEM);
    put_compact(out, topic.name.as_bytes());
    out.put_u8(ONE_ITEM);
    out.put_i32(partition);
    out.put_i16(0);
}

fn put_compact(out: &mut Vec<u8>, bytes: &[u8]) {
    varint::put_unsigned(out, bytes.len() as u64 + 1);
    out.put_slice(bytes);
}
