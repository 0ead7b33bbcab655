//! Frames, and what travels in them beside Kafka's requests: between nodes, and from `bobbin` commands.

use bytes::Bytes;
use raft::eraftpb::{Entry, Message, MessageType};

use super::codecs::{self, assert_stable, case};
use super::{Case, cutting, snapshots};
use crate::controller::quorum::memory::{membership_change_in, records_in};
use crate::controller::quorum::wire::{self, Handshake};
use crate::controller::service::messages::{ToBroker, ToController};
use crate::metadata::Record;
use crate::protocol::operator::{Answer, Question};
use crate::protocol::peer::Hello;
use crate::replica::messages::{self, Frame, Notice, Report};
use crate::shard::{LeaderRequest, LeaderResponse};
use crate::types::codec::Codec;
use crate::types::{Offset, PartitionId};

pub(super) const CASES: &[Case] = &[
    cutting::CASE,
    Case { check: |frame| Hello::parse(frame)?.ok().map(|it| assert_stable(&it)), seeds: || framed(Hello::frame) },
    Case {
        check: |frame| Question::parse(frame)?.ok().map(|it| assert_stable(&it)),
        seeds: || framed(Question::frame),
    },
    Case { check: |frame| Answer::parse(frame).ok().map(|it| assert_stable(&it)), seeds: || framed(Answer::frame) },
    Case { check: raft_message, seeds: raft_messages },
    Case { check: parcel, seeds: parcels },
    case::<Handshake>(),
    case::<ToController>(),
    case::<ToBroker>(),
    case::<Vec<messages::Message<Report>>>(),
    case::<Vec<(u64, LeaderRequest)>>(),
    case::<Vec<(u64, LeaderResponse)>>(),
    case::<Vec<PartitionId>>(),
    case::<Vec<Option<Offset>>>(),
];

fn framed<T: Codec>(frame: fn(&T) -> Bytes) -> Vec<Vec<u8>> {
    codecs::seeds::<T>().iter().map(|body| frame(&T::from_bytes(body).expect("a seed decodes")).into()).collect()
}

fn raft_message(frame: &[u8]) -> Option<()> {
    let (message, snapshot) = wire::decode(frame).ok()?;
    let (again, _) = wire::decode(&wire::encode(message.clone(), snapshot)).expect("what we send can be read");
    assert_eq!(again, message);
    message.entries.iter().try_for_each(|entry| records_in(entry).and(membership_change_in(entry)).ok().map(drop))
}

fn raft_messages() -> Vec<Vec<u8>> {
    let message = |msg_type| Message { msg_type, term: 3, log_term: 2, index: 7, ..Message::default() };
    let append = |records: Vec<u8>| {
        let entry = Entry { index: 8, term: 3, data: records.into(), ..Entry::default() };
        wire::encode(Message { entries: vec![entry].into(), ..message(MessageType::MsgAppend) }, None)
    };
    let mut raft_messages = Vec::from_iter(codecs::seeds::<Vec<Record>>().into_iter().map(append));
    raft_messages.push(wire::encode(message(MessageType::MsgRequestVote), None));
    raft_messages.push(wire::encode(message(MessageType::MsgSnapshot), Some(snapshots::applied())));
    raft_messages
}

fn parcel(frame: &[u8]) -> Option<()> {
    for (notice, batches) in Frame::open(Bytes::copy_from_slice(frame)).ok()? {
        let announced = if let Notice::Batches { len, .. } = notice.body { len as usize } else { 0 };
        assert_eq!(batches.len(), announced);
    }
    Some(())
}

fn parcels() -> Vec<Vec<u8>> {
    let padded = codecs::seeds::<Vec<messages::Message<Notice>>>().into_iter().map(|seed| [seed, vec![7; 16]].concat());
    padded.filter(|frame| Frame::open(frame.clone().into()).is_ok()).collect()
}
