//! Reads every version of each record that Kafka 4.3 reads.

use super::*;
use crate::coordinator::fields::Reader;

/// A record with its group's id. The outer `None` is malformed; the inner is a kind of record that we do not keep.
pub fn decode<'a>(key: &'a [u8], value: Option<&[u8]>) -> Option<Option<(&'a str, Record<'a>)>> {
    let mut key = Reader::new(key);
    let kind = key.i16()?;
    if !matches!(kind, OLD_OFFSET..=EPOCH | PROFILE..=CURRENT | PATTERN) {
        return Some(None);
    }
    let group = key.text()?;
    let record = match kind {
        OLD_OFFSET | OFFSET => Record::Offset(key.text()?, key.i32()?, read(value, 4, offset)?),
        CLASSIC => Record::Classic(read(value, 4, generation)?.map(Box::new)),
        EPOCH => Record::Epoch(read(value, 0, epoch)?),
        PROFILE => Record::Profile(key.name()?, read(value, 0, profile)?.map(Arc::new)),
        TARGET_EPOCH => Record::TargetEpoch(read(value, 0, |r, _| r.i32())?),
        TARGET => Record::Target(key.name()?, read(value, 0, target)?.map(Arc::new)),
        CURRENT => Record::Current(key.name()?, read(value, 0, current)?),
        _ => Record::Pattern(key.name()?, read(value, 0, matches)?),
    };
    Some(Some((group, record)))
}

/// Each value's latest version is its only flexible one.
fn read<T>(value: Option<&[u8]>, latest: i16, fields: impl FnOnce(&mut Reader, i16) -> Option<T>) -> Option<Option<T>> {
    let Some(value) = value else { return Some(None) };
    let mut r = Reader::new(value);
    let version = r.i16().filter(|version| (0..=latest).contains(version))?;
    r.flexible = version == latest;
    fields(&mut r, version).map(Some)
}

fn offset(r: &mut Reader, version: i16) -> Option<Committed> {
    let (offset, leader_epoch) = (r.i64()?, if version >= 3 { r.i32()? } else { -1 });
    let (metadata, committed_ms) = (r.text()?.into(), r.i64()?);
    let old_expiry = if version == 1 { Some(r.i64()?).filter(|&ms| ms != -1) } else { None };
    let [topic, expiry] = r.end_with([0, EXPIRY_TAG])?;
    let topic = topic.map_or(Some(Id::default()), |mut tag| tag.id())?;
    let expires_ms = expiry.map_or(Some(old_expiry), |mut tag| tag.i64().map(Some))?;
    Some(Committed { offset, leader_epoch, metadata, committed_ms, expires_ms, topic })
}

fn generation(r: &mut Reader, version: i16) -> Option<Generation> {
    let member = |r: &mut Reader| {
        let (id, instance) = (r.name()?, if version >= 3 { r.nullable_name()? } else { None });
        let client = Client { id: r.name()?, host: r.name()? };
        let rebalance_timeout_ms = r.i32()?;
        let session_timeout_ms = if version >= 1 { r.i32()? } else { rebalance_timeout_ms };
        let (subscription, assignment) = (r.bytes()?, r.bytes()?);
        r.end()?;
        Some(GenerationMember {
            id,
            instance,
            client,
            rebalance_timeout_ms,
            session_timeout_ms,
            subscription,
            assignment,
        })
    };
    Some(Generation {
        protocol_type: r.name()?,
        number: r.i32()?,
        protocol: r.nullable_name()?,
        leader: r.nullable_name()?,
        changed_ms: if version >= 2 { r.i64()? } else { -1 },
        members: r.array(member)?,
    })
}

fn epoch(r: &mut Reader, _: i16) -> Option<Epoch> {
    Some(Epoch { number: r.i32()?, topics_hash: r.end()?.map_or(Some(0), |mut tag| tag.i64())? })
}

fn profile(r: &mut Reader, _: i16) -> Option<Profile> {
    Some(Profile {
        instance: r.nullable_name()?,
        rack: r.nullable_name()?,
        client: Client { id: r.name()?, host: r.name()? },
        topics: Arc::new(r.array(Reader::name)?),
        pattern: r.nullable_name()?.filter(|pattern| !pattern.is_empty()),
        rebalance_timeout_ms: r.i32()?,
        assignor: r.nullable_name()?,
        classic: r.end()?.map_or(Some(None), params)?,
    })
}

fn params(mut r: Reader) -> Option<Option<JoinParams>> {
    if r.i8()? <= 0 {
        return Some(None);
    }
    let protocol = |r: &mut Reader| Some((r.name()?, r.bytes()?)).filter(|_| r.end().is_some());
    Some(Some(JoinParams { session_timeout_ms: r.i32()?, protocols: r.array(protocol)? }))
}

fn target(r: &mut Reader, _: i16) -> Option<Assignment> {
    r.array(|r| {
        let (topic, mut indexes): (_, Vec<_>) = (r.id()?, r.array(Reader::i32)?);
        indexes.sort_unstable();
        r.end().map(|_| (topic, indexes))
    })
}

fn current(r: &mut Reader, _: i16) -> Option<Current> {
    let (epoch, previous_epoch) = (r.i32()?, r.i32()?);
    let progress = match r.i8()? {
        0 => Progress::Stable,
        1 => Progress::Revoking,
        2 => Progress::Waiting,
        _ => return None,
    };
    Some(Current { epoch, previous_epoch, progress, assigned: held(r, epoch)?, revoking: held(r, epoch)? })
}

fn held(r: &mut Reader, member_epoch: i32) -> Option<Held> {
    let mut held = Held::new();
    r.array::<(), ()>(|r| {
        let (topic, indexes): (_, Vec<_>) = (r.id()?, r.array(Reader::i32)?);
        let epochs = r.end()?.map_or(Some(Vec::new()), |mut tag| tag.array(Reader::i32))?;
        let epochs = epochs.into_iter().chain(std::iter::repeat(member_epoch.max(0)));
        held.extend(indexes.into_iter().map(|index| PartitionId { topic, index }).zip(epochs));
        Some(())
    })?;
    Some(held)
}

fn matches(r: &mut Reader, _: i16) -> Option<Matches> {
    let (topics, _metadata_version) = (Arc::new(r.array(Reader::name)?), r.i64()?);
    Some(Matches { topics, found_ms: r.i64()? })
}
