//! A log's state as checkpoints of version 1 stored it.

use super::producers::Producer;
use super::segment::Segment;
use super::state::{LogState, Swap};
use crate::types::Offset;
use crate::types::codec::{Codec, Earlier, Malformed};

/// It had no other replicas and no transactions.
pub struct OlderState(pub LogState);

impl Codec for OlderState {
    fn put(&self, _: &mut Vec<u8>) {
        unreachable!("an older version is only read");
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        let swap = |(Earlier(segment), end)| Swap { segment, end };
        let producer = |(id, Earlier(producer)): (i64, Earlier<Producer>)| (id, producer);
        Ok(Self(LogState {
            start_offset: Codec::get(input)?,
            next_offset: Codec::get(input)?,
            segments: Vec::<Earlier<Segment>>::get(input)?.into_iter().map(|segment| segment.0).collect(),
            cleaned_to: Codec::get(input)?,
            swaps: Vec::get(input)?.into_iter().map(swap).collect(),
            epochs: Codec::get(input)?,
            producers: Vec::get(input)?.into_iter().map(producer).collect(),
            lost: Codec::get(input)?,
            committed: Offset(i64::MAX),
            ..LogState::default()
        }))
    }
}
