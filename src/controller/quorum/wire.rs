//! What voters say to each other. raft-rs trusts its messages and panics on nonsense, so they are checked here.

use raft::eraftpb::{Entry, Message, MessageType};

use super::memory::{Applied, Packed};
use crate::config::Address;
use crate::metadata::Voter;
use crate::storage::METADATA_LOG;
use crate::types::codec::{Codec, Malformed, stored_fields};
use crate::types::{Id, NodeId};

/// On the wire, a kind is its place in this list.
const KINDS: [MessageType; 10] = [
    MessageType::MsgAppend,
    MessageType::MsgAppendResponse,
    MessageType::MsgHeartbeat,
    MessageType::MsgHeartbeatResponse,
    MessageType::MsgRequestPreVote,
    MessageType::MsgRequestPreVoteResponse,
    MessageType::MsgRequestVote,
    MessageType::MsgRequestVoteResponse,
    MessageType::MsgSnapshot,
    MessageType::MsgTimeoutNow,
];
/// No term or index gets near this, and adding to it does not overflow.
const LARGEST_NUMBER: u64 = 1 << 62;

/// The first frame in each direction.
#[derive(Clone)]
pub struct Handshake {
    pub voter: Voter,
    pub cluster_id: Option<String>,
    /// A voter whose metadata log was wiped may still know it from its other directories.
    pub incarnation: Option<Id>,
    /// Whether it has the bootstrap record.
    pub is_member: bool,
    pub recoveries: u32,
    /// Sorted. Empty if it would bootstrap no cluster, or does not know yet.
    pub initial_voters: Vec<NodeId>,
    pub address: Option<Address>,
    pub wants_vote: bool,
    pub known_voters: Vec<(NodeId, Address)>,
}
stored_fields!(Handshake {
    voter,
    cluster_id,
    incarnation,
    is_member,
    recoveries,
    initial_voters,
    address,
    wants_vote,
    known_voters
});

impl Handshake {
    /// Says why this voter must not talk to the other.
    pub fn check(&self, other: &Self) -> Result<(), String> {
        let node = other.voter.node.0;
        match ((&self.cluster_id, &other.cluster_id), (self.incarnation, other.incarnation)) {
            ((Some(ours), Some(theirs)), _) if ours != theirs => {
                Err(format!("voter {node} belongs to cluster {theirs:?}, and this node to cluster {ours:?}"))
            }
            (_, (Some(ours), Some(theirs))) if ours != theirs => {
                Err(format!("voter {node} belongs to incarnation {theirs} of the cluster, and this node to {ours}"))
            }
            _ if self.is_member && other.is_member && self.recoveries != other.recoveries => {
                let older = if self.recoveries < other.recoveries { self } else { other }.voter.node.0;
                Err(format!("the quorum was recovered without node {older}: stop that and remove its {METADATA_LOG}"))
            }
            _ => Ok(()),
        }
    }
}

/// The link says whom it is from and for, and its snapshot follows it.
impl Codec for Message {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(KINDS.iter().position(|&kind| kind == self.msg_type).expect("we ask Raft for no other kind") as u8);
        [self.term, self.log_term, self.index, self.commit, self.commit_term].iter().for_each(|number| number.put(out));
        (self.reject, self.reject_hint).put(out);
        self.context.put(out);
        self.entries.to_vec().put(out);
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        Ok(Self {
            msg_type: *KINDS.get(usize::from(u8::get(input)?)).ok_or(Malformed)?,
            term: Codec::get(input)?,
            log_term: Codec::get(input)?,
            index: Codec::get(input)?,
            commit: Codec::get(input)?,
            commit_term: Codec::get(input)?,
            reject: Codec::get(input)?,
            reject_hint: Codec::get(input)?,
            context: Codec::get(input)?,
            entries: Vec::<Entry>::get(input)?.into(),
            ..Self::default()
        })
    }
}

pub fn encode(message: Message, snapshot: Option<Applied>) -> Vec<u8> {
    (message, snapshot.map(Applied::pack)).to_bytes()
}

pub fn decode(frame: &[u8]) -> Result<(Message, Option<Applied>), Malformed> {
    let (mut message, snapshot): (Message, Option<Packed>) = Codec::from_bytes(frame)?;
    let Message { msg_type, term, log_term, index, commit, reject_hint, ref entries, .. } = message;
    let start = snapshot.as_ref().map(|snapshot| (snapshot.index, snapshot.term));
    let is_in_range =
        term > 0 && log_term <= term && [term, index, commit, reject_hint].iter().all(|&n| n < LARGEST_NUMBER);
    let is_sound = is_in_range
        && match (msg_type, start) {
            (MessageType::MsgSnapshot, Some(start)) => (1..LARGEST_NUMBER).contains(&start.0) && start.1 <= term,
            (MessageType::MsgSnapshot, None) | (_, Some(_)) => false,
            (MessageType::MsgAppend, _) => log_term > 0 && follow(entries, index, log_term, term),
            _ => entries.is_empty(),
        };
    if !is_sound {
        return Err(Malformed);
    }
    let snapshot = snapshot.map(Applied::unpack).transpose()?;
    snapshot.iter().for_each(|snapshot| message.set_snapshot(snapshot.for_raft()));
    Ok((message, snapshot))
}

fn follow(entries: &[Entry], mut index: u64, mut term: u64, latest_term: u64) -> bool {
    entries.iter().all(|entry| {
        let follows = entry.index == index + 1 && (term..=latest_term).contains(&entry.term);
        (index, term) = (entry.index, entry.term);
        follows
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn append(indexes: &[u64]) -> Message {
        let entry = |&index| Entry { index, term: 3, data: "body".into(), ..Default::default() };
        let entries = indexes.iter().map(entry).collect();
        Message { msg_type: MessageType::MsgAppend, term: 3, log_term: 2, index: 7, entries, ..Message::default() }
    }

    fn sent(message: Message) -> Result<Message, Malformed> {
        decode(&encode(message, None)).map(|(message, _)| message)
    }

    #[test]
    fn a_message_arrives_as_it_was_unless_raft_would_panic_on_it() {
        assert_eq!(sent(append(&[8, 9])), Ok(append(&[8, 9])));
        for nonsense in [
            append(&[8, 10]),
            Message { log_term: 0, ..append(&[]) },
            Message { term: 2, ..append(&[8]) },
            Message { term: u64::MAX, ..append(&[]) },
            Message { msg_type: MessageType::MsgSnapshot, ..append(&[]) },
        ] {
            assert_eq!(sent(nonsense), Err(Malformed));
        }
    }
}
