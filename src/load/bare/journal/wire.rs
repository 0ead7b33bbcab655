//! Produce v9 with one batch and Fetch v12, read and written in place.

use bytes::{Buf, BufMut};

use crate::load::bare::topics::{Topic, set_len};
use crate::protocol::batch::Header;
use crate::protocol::varint;
use crate::types::Offset;

pub const PRODUCE_VERSION: i16 = 9;
pub const FETCH_VERSION: i16 = 12;
const NO_TAGS: u8 = 0;
const NULL: u8 = 0;
const EMPTY: u8 = 1;
const ONE_ITEM: u8 = 2;
const SESSION_ID: i32 = 1;

pub struct Produce<'a> {
    pub correlation_id: i32,
    pub topic: &'a [u8],
    pub partition: i32,
    pub batch: &'a [u8],
}

pub struct Fetch {
    pub correlation_id: i32,
    pub opens_session: bool,
}

pub fn read_produce(mut request: &[u8]) -> Option<Produce<'_>> {
    let input = &mut request;
    let correlation_id = read_header(input, PRODUCE_VERSION)?;
    let (_transactional_id, _acks_and_timeout) = (compact(input)?, input.split_off(..6)?);
    expect(input, ONE_ITEM)?;
    let topic = compact(input)?;
    expect(input, ONE_ITEM)?;
    Some(Produce { correlation_id, topic, partition: input.try_get_i32().ok()?, batch: compact(input)? })
}

pub fn read_fetch(mut request: &[u8]) -> Option<Fetch> {
    let correlation_id = read_header(&mut request, FETCH_VERSION)?;
    let _limits_and_session_id = request.split_off(..21)?;
    Some(Fetch { correlation_id, opens_session: request.try_get_i32().ok()? == 0 })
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

fn read_header(input: &mut &[u8], version: i16) -> Option<i32> {
    let (_api_key, has) = (input.try_get_i16().ok()?, input.try_get_i16().ok()?);
    let (correlation_id, client_id_len) = (input.try_get_i32().ok()?, input.try_get_i16().ok()?);
    input.split_off(..client_id_len.max(0) as usize)?;
    expect(input, NO_TAGS)?;
    (has == version).then_some(correlation_id)
}

fn expect(input: &mut &[u8], byte: u8) -> Option<()> {
    (*input.split_off_first()? == byte).then_some(())
}

fn compact<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = varint::read_u32(input)?.saturating_sub(1);
    input.split_off(..len as usize)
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
