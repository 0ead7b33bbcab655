//! Files that are replaced whole, in each version: the metadata log's snapshot and entries, and the checkpoints.

use std::path::Path;

use raft::eraftpb;

use super::codecs::{self, assert_stable, round_trip};
use super::{Case, behind};
use crate::controller::quorum::memory::{Applied, membership_change_in, records_in};
use crate::controller::quorum::wal::{self, SNAPSHOT, Snapshot, Update, Vote};
use crate::metadata::{ClusterIdentity, Image, Partition, Record, Voter};
use crate::storage::checkpoint::changes::Change;
use crate::storage::checkpoint::{BASE, Base, SHARD, ShardCheckpoint, decode_base, decode_shard, decode_states};
use crate::storage::sealed::Format;
use crate::types::codec::{Codec, Malformed};
use crate::types::{Id, NodeId};

pub(super) const CASES: &[Case] = &[
    Case { check: snapshot, seeds: snapshots },
    Case { check: |input| round_trip(input).and_then(update), seeds: updates },
    Case { check: |input| replay(&round_trip::<Vec<Record>>(input)?), seeds: histories },
    Case { check: |input| checkpoint(BASE, input, decode_base), seeds: || checkpoints::<Base>(18, decode_base) },
    Case { check: |input| checkpoint(SHARD, input, shard), seeds: || checkpoints::<ShardCheckpoint>(25, shard) },
    Case { check: |input| decode_states(input, &[]).ok().map(drop), seeds: states },
    Case {
        check: |file| BASE.unseal(file, Path::new(""), |_, _| Ok(())).ok(),
        seeds: || vec![BASE.seal(|_| ()).into()],
    },
];

type Decode<T> = fn(u16, &[u8]) -> Result<T, Malformed>;

/// Takes a version and a body, and gives them a right checksum.
fn open<T>(format: Format, input: &[u8], decode: Decode<T>) -> Option<T> {
    let (&version, body) = input.split_first()?;
    let file = Format { version: version.into(), ..format }.seal(|out| out.extend(body));
    format.unseal(&file, Path::new(""), decode).ok()
}

fn shard(version: u16, body: &[u8]) -> Result<ShardCheckpoint, Malformed> {
    decode_shard(version, body).map(|(checkpoint, _)| checkpoint)
}

fn checkpoint<T: Codec>(format: Format, input: &[u8], decode: Decode<T>) -> Option<()> {
    open(format, input, decode).map(|checkpoint| assert_stable(&checkpoint))
}

/// An older version can only be read, so its seed is a head, a count of one, and as many zeros as a log takes.
fn checkpoints<T: Codec>(older_head_len: usize, decode: Decode<T>) -> Vec<Vec<u8>> {
    let mut seeds = behind(&[BASE.version as u8], codecs::seeds::<T>());
    for version in 1..BASE.version {
        let mut bodies = (0..256).map(|zeros| [vec![0; older_head_len], 1_u32.to_bytes(), vec![0; zeros]].concat());
        let body = bodies.find(|body| decode(version, body).is_ok()).expect("a log of zeros decodes");
        seeds.extend(behind(&[version as u8], [body]));
    }
    seeds
}

/// No states and no removals, and then one change.
fn states() -> Vec<Vec<u8>> {
    let is_valid = |file: &Vec<u8>| decode_states(file, &[]).is_ok();
    behind(&[0; 8], codecs::seeds::<Change>()).into_iter().filter(is_valid).collect()
}

fn snapshot(input: &[u8]) -> Option<()> {
    let (_, _, snapshot) = open(SNAPSHOT, input, wal::decode)?;
    assert_stable(&snapshot);
    assert_restorable(&Applied::unpack(snapshot.state).ok()?.image);
    update(snapshot.rest)
}

fn update(update: Update) -> Option<()> {
    update.entries.iter().try_for_each(|entry| membership_change_in(entry).ok().and(replay(&records_in(entry).ok()?)))
}

fn replay(records: &[Record]) -> Option<()> {
    let mut image = Image::default();
    image.replay_checked(records).ok()?;
    assert_restorable(&image);
    Some(())
}

/// An image that was accepted will be the next snapshot.
fn assert_restorable(image: &Image) {
    Image::default().replay_checked(&image.to_records()).expect("an image can be rebuilt from its own records");
}

fn voter() -> Voter {
    Voter { node: NodeId(1), directory: Id::generate(|| 7 << 32) }
}

/// A cluster with one topic, under the id that generated records most often name.
fn beginning() -> Vec<Record> {
    let identity = ClusterIdentity { voters: vec![voter()], ..ClusterIdentity::default() };
    let (overrides, partitions) = (Default::default(), vec![Partition::new(vec![NodeId(0), NodeId(1)]); 2]);
    let topic = Record::TopicCreated { id: Id::default(), name: "a.b".into(), overrides, partitions };
    vec![Record::Bootstrapped { identity }, topic]
}

fn histories() -> Vec<Vec<u8>> {
    let records = codecs::seeds::<Record>().into_iter().map(|seed| Record::from_bytes(&seed).expect("a seed decodes"));
    let histories = records.map(|record| [beginning(), vec![record]].concat());
    histories.filter(|history| Image::default().replay_checked(history).is_ok()).map(|it| it.to_bytes()).collect()
}

pub fn applied() -> Applied {
    let mut applied = Applied { index: 5, term: 2, ..Applied::default() };
    applied.membership.voters.push(voter());
    beginning().iter().for_each(|record| applied.image.replay(record));
    applied
}

fn one_entry() -> Update {
    let entry = eraftpb::Entry { index: 6, term: 2, data: beginning().to_bytes().into(), ..Default::default() };
    Update { vote: Vote { term: 2, candidate: 7, commit: 5 }, entries: vec![entry] }
}

fn updates() -> Vec<Vec<u8>> {
    vec![one_entry().to_bytes()]
}

fn snapshots() -> Vec<Vec<u8>> {
    let salt_and_room = (7_u64, 0_u64);
    let current = (salt_and_room, Snapshot { own: voter(), state: applied().pack(), rest: one_entry() });
    let first = ((salt_and_room, (5_u64, 2_u64)), ((one_entry().vote, vec![7_u64]), beginning()));
    [behind(&[SNAPSHOT.version as u8], [current.to_bytes()]), behind(&[1], [first.to_bytes()])].concat()
}
