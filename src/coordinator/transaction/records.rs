//! What `__transaction_state` stores. Keys and values have Kafka's layouts, so its tools read them.

use super::{Phase, State};
use crate::coordinator::Producer;
use crate::coordinator::batches::Encode;
use crate::coordinator::fields::{Reader, Writer};

const KEY_KIND: i16 = 0;
/// The first flexible one.
const VALUE_VERSION: i16 = 1;
const PREVIOUS_ID_TAG: u32 = 0;
const NEXT_ID_TAG: u32 = 1;
const CLIENT_VERSION_TAG: u32 = 2;
/// Our own field, which other readers skip. Without it a retry that spans a failover would be fenced.
const PREVIOUS_EPOCH_TAG: u32 = 10_000;

/// `None` is a tombstone.
#[derive(Clone, Copy)]
pub struct Record<'a>(pub &'a str, pub Option<&'a State>);

impl Encode for Record<'_> {
    fn put_key(&self, out: &mut Vec<u8>) {
        Writer::new(out, KEY_KIND, false).text(self.0);
    }

    fn put_value(&self, out: &mut Vec<u8>) {
        let Some(state) = self.1 else { return };
        let status = Phase::ALL.iter().position(|&phase| phase == state.phase).expect("all phases are listed");
        let mut w = Writer::new(out, VALUE_VERSION, true);
        w.i64(state.producer.id).i16(state.producer.epoch).i32(state.timeout_ms).i8(status as i8);
        w.array(&state.partitions, |w, (topic, indexes)| w.text(topic).array(indexes, |w, &index| w.i32(index)).end());
        w.i64(state.updated_ms).i64(state.started_ms);
        w.tags(2 * u8::from(state.previous.is_some()) + u8::from(state.next_id.is_some()) + u8::from(state.is_v2));
        if let Some(previous) = state.previous {
            w.tag(PREVIOUS_ID_TAG, |w| w.i64(previous.id));
        }
        if let Some(next_id) = state.next_id {
            w.tag(NEXT_ID_TAG, |w| w.i64(next_id));
        }
        if state.is_v2 {
            w.tag(CLIENT_VERSION_TAG, |w| w.i16(2));
        }
        if let Some(previous) = state.previous {
            w.tag(PREVIOUS_EPOCH_TAG, |w| w.i16(previous.epoch));
        }
    }
}

/// The outer `None` is malformed; the inner is a kind of record that we do not keep.
pub fn decode<'a>(key: &'a [u8], value: Option<&[u8]>) -> Option<Option<(&'a str, Option<State>)>> {
    let mut key = Reader::new(key);
    if key.i16()? != KEY_KIND {
        return Some(None);
    }
    Some(Some((key.text()?, value.map_or(Some(None), |value| state(value).map(Some))?)))
}

fn state(value: &[u8]) -> Option<State> {
    let mut r = Reader::new(value);
    r.flexible = r.i16().filter(|version| (0..=VALUE_VERSION).contains(version))? == VALUE_VERSION;
    let (producer, timeout_ms) = (Producer { id: r.i64()?, epoch: r.i16()? }, r.i32()?);
    let phase = *Phase::ALL.get(usize::try_from(r.i8()?).ok()?)?;
    let partitions = r.array(|r| Some((r.name()?, r.array(Reader::i32)?)).filter(|_| r.end().is_some()))?;
    let (updated_ms, started_ms) = (r.i64()?, r.i64()?);
    let [previous_id, next_id, client_version, previous_epoch] =
        r.end_with([PREVIOUS_ID_TAG, NEXT_ID_TAG, CLIENT_VERSION_TAG, PREVIOUS_EPOCH_TAG])?;
    let previous = match previous_id.zip(previous_epoch) {
        Some((mut id, mut epoch)) => Some(Producer { id: id.i64()?, epoch: epoch.i16()? }),
        None => None,
    };
    let next_id = Some(next_id.map_or(Some(-1), |mut tag| tag.i64())?).filter(|&id| id >= 0);
    let is_v2 = client_version.map_or(Some(0), |mut tag| tag.i16())? >= 2;
    Some(State { producer, previous, next_id, timeout_ms, phase, partitions, started_ms, updated_ms, is_v2 })
}
