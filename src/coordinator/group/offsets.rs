//! Committing, fetching and deleting a group's offsets.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::offset_fetch_response::{OffsetFetchResponsePartitions, OffsetFetchResponseTopics};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetDeleteRequest, TopicName};
use smallvec::SmallVec;

use super::context::Context;
use super::messages::{code_of, text};
use super::records::{Committed, Record};
use super::state::{Group, Members};
use super::{Answer, Response, weights};
use crate::coordinator::memory::Growth;
use crate::metadata::Topic;
use crate::types::ErrorCode;
use crate::types::planted::{Fault, is_planted};

/// The version of OffsetCommit that knows member epochs, and GROUP_ID_NOT_FOUND.
pub const MEMBER_EPOCHS_FROM: i16 = 9;
const ORDINARY_ID_BYTES: usize = 255;
const MAX_REPEATED_ID_BYTES: usize = 16 << 20;

impl Committed {
    /// An offset of a deleted topic is hidden until a sweep removes it.
    pub(super) fn is_of(&self, topic: Option<&Arc<Topic>>) -> bool {
        topic.is_some_and(|topic| self.topic == topic.id || self.topic.0.is_nil())
    }
}

fn holding(topic: Option<&Arc<Topic>>, index: i32) -> Result<&Arc<Topic>, ErrorCode> {
    let has_it = |topic: &&Arc<Topic>| usize::try_from(index).is_ok_and(|index| index < topic.partitions.len());
    topic.filter(has_it).ok_or(ErrorCode::UnknownTopicOrPartition)
}

impl Group {
    pub(super) fn commit(&mut self, cx: &mut Context, request: &OffsetCommitRequest, version: i16) -> Answer {
        self.check_committer(cx, request, version)?;
        self.check_keys_fit()?;
        let (records, topics) = self.check_offsets(cx, request);
        cx.write(&self.id, &records).map_err(|_| ErrorCode::InvalidCommitOffsetSize)?;
        self.replay_all(cx, records);
        Ok(Response::Committed(topics))
    }

    /// Every offset's key repeats the group's id, and deleting the group writes them all at once.
    pub(super) fn check_keys_fit(&self) -> Result<(), ErrorCode> {
        let fit = self.id.len() <= ORDINARY_ID_BYTES || self.id.len() * self.offsets.count() <= MAX_REPEATED_ID_BYTES;
        fit.then_some(()).ok_or(ErrorCode::InvalidCommitOffsetSize)
    }

    /// The records of the offsets that can be taken, and the answer for each.
    pub(super) fn check_offsets<'a>(
        &self,
        cx: &Context,
        request: &'a OffsetCommitRequest,
    ) -> (SmallVec<[Record<'a>; 4]>, Vec<OffsetCommitResponseTopic>) {
        let expires_ms =
            (request.retention_time_ms != -1).then(|| cx.wall_ms.saturating_add(request.retention_time_ms));
        let (mut records, mut topics) = (SmallVec::new(), Vec::with_capacity(request.topics.len()));
        let (growth, mut grown) =
            if self.is_vacant() { (Growth::New, weights::of_group(&self.id)) } else { (Growth::Offsets, 0) };
        for asked in &request.topics {
            let (topic, stored) = (cx.image.topic_named(&asked.name), self.offsets.get(asked.name.as_str()));
            grown += stored.map_or_else(|| weights::of_topic(&asked.name), |_| 0);
            let partitions = asked.partitions.iter().map(|partition| {
                let (index, metadata) =
                    (partition.partition_index, partition.committed_metadata.as_deref().unwrap_or_default());
                let result = holding(topic, index).and_then(|topic| {
                    // Whatever the setting's name says, Kafka counts the units of a Java string.
                    if metadata.encode_utf16().count() > cx.config.offset_metadata_max_bytes {
                        return Err(ErrorCode::OffsetMetadataTooLarge);
                    }
                    let before = stored.and_then(|stored| stored.get(&index));
                    let freed = before.map_or(0, |before| weights::of_offset(&before.metadata));
                    if let more @ 1.. = weights::of_offset(metadata).saturating_sub(freed) {
                        cx.check_memory(&self.id, growth, grown + more).or(Err(ErrorCode::PolicyViolation))?;
                        grown += more;
                    }
                    let value = Committed {
                        offset: partition.committed_offset,
                        leader_epoch: partition.committed_leader_epoch,
                        metadata: metadata.into(),
                        committed_ms: cx.wall_ms,
                        expires_ms,
                        topic: topic.id,
                    };
                    records.push(Record::Offset(&asked.name, index, Some(value)));
                    Ok(())
                });
                OffsetCommitResponsePartition::default().with_partition_index(index).with_error_code(code_of(&result))
            });
            let answered = OffsetCommitResponseTopic::default().with_name(asked.name.clone());
            topics.push(answered.with_partitions(partitions.collect()));
        }
        (records, topics)
    }

    pub(super) fn check_committer(
        &mut self,
        cx: &mut Context,
        request: &OffsetCommitRequest,
        version: i16,
    ) -> Result<(), ErrorCode> {
        if request.generation_id_or_member_epoch < 0 && !self.has_members() || is_planted(Fault::AnyoneCommits) {
            return Ok(());
        }
        let has_offsets = self.has_offsets();
        match &mut self.members {
            Members::Classic(group) => group.check_commit(cx, request),
            Members::Consumer(group) => group.check_commit(cx, request, version),
            Members::None if has_offsets => Err(ErrorCode::UnknownMemberId),
            Members::None if version >= MEMBER_EPOCHS_FROM => Err(ErrorCode::GroupIdNotFound),
            Members::None => Err(ErrorCode::IllegalGeneration),
        }
    }

    pub(super) fn fetch_offsets(
        &self,
        cx: &Context,
        request: &OffsetFetchRequestGroup,
        require_stable: bool,
    ) -> Answer {
        if let Members::Consumer(group) = &self.members {
            group.check_fetch(request.member_id.as_deref(), request.member_epoch)?;
        }
        let Some(asked) = &request.topics else { return Ok(Response::Offsets(self.all_offsets(cx, require_stable))) };
        // Asking for one partition many times must not multiply its metadata.
        let mut with_metadata = HashSet::new();
        let topics = asked.iter().map(|asked| {
            let name = asked.name.as_str();
            let topic = cx.image.topic_named(name);
            let partitions = asked.partition_indexes.iter().filter_map(|&index| {
                if require_stable && self.pending.has(name, index) {
                    return Some(unstable(index));
                }
                let value = self.offsets.offset(name, index).filter(|value| value.is_of(topic));
                let is_new = value.is_none_or(|value| value.metadata.is_empty() || with_metadata.insert((name, index)));
                is_new.then(|| fetched(index, value))
            });
            OffsetFetchResponseTopics::default().with_name(asked.name.clone()).with_partitions(partitions.collect())
        });
        Ok(Response::Offsets(topics.collect()))
    }

    fn all_offsets(&self, cx: &Context, require_stable: bool) -> Vec<OffsetFetchResponseTopics> {
        let mut topics = BTreeMap::<&str, Vec<_>>::new();
        for (name, partitions) in self.offsets.iter() {
            let topic = cx.image.topic_named(name);
            let live = partitions.iter().filter(|(_, value)| value.is_of(topic));
            let shown = live.filter(|&(&index, _)| !(require_stable && self.pending.has(name, index)));
            topics.insert(name, shown.map(|(&index, value)| fetched(index, Some(value))).collect());
        }
        for (name, index) in self.pending.keys().filter(|_| require_stable) {
            topics.entry(name).or_default().push(unstable(index));
        }
        let topics = topics.into_iter().filter(|(_, partitions)| !partitions.is_empty()).map(|(name, partitions)| {
            OffsetFetchResponseTopics::default().with_name(TopicName(text(name))).with_partitions(partitions)
        });
        topics.collect()
    }

    pub(super) fn delete_offsets(&mut self, cx: &mut Context, request: &OffsetDeleteRequest) -> Answer {
        if self.is_vacant() {
            return Err(ErrorCode::GroupIdNotFound.into());
        }
        let subscribed = self.subscribed_topics().ok_or(ErrorCode::NonEmptyGroup)?;
        let are_read: Vec<_> = request.topics.iter().map(|asked| subscribed.contains(asked.name.as_str())).collect();
        let topics = request.topics.iter().zip(are_read).map(|(asked, is_read)| {
            let name = asked.name.as_str();
            let is_free = if is_read { Err(ErrorCode::GroupSubscribedToTopic) } else { Ok(()) };
            let partitions = asked.partitions.iter().map(|partition| {
                let index = partition.partition_index;
                let result = holding(cx.image.topic_named(name), index).and(is_free);
                let is_stored = self.offsets.offset(name, index).is_some();
                if result.is_ok() && (is_stored || self.pending.has(name, index)) {
                    self.erase(cx, [Record::Offset(name, index, None)]);
                }
                OffsetDeleteResponsePartition::default().with_partition_index(index).with_error_code(code_of(&result))
            });
            OffsetDeleteResponseTopic::default().with_name(asked.name.clone()).with_partitions(partitions.collect())
        });
        Ok(Response::OffsetsDeleted(topics.collect()))
    }

    pub(super) fn delete(&mut self, cx: &mut Context) -> Answer {
        if self.is_vacant() {
            return Err(ErrorCode::GroupIdNotFound.into());
        }
        if self.has_members() {
            return Err(ErrorCode::NonEmptyGroup.into());
        }
        while let Some((name, partitions)) = self.offsets.first_key_value() {
            let (name, indexes) = (name.clone(), Vec::from_iter(partitions.keys().copied()));
            self.erase(cx, indexes.into_iter().map(|index| Record::Offset(&name, index, None)));
        }
        self.erase_pending(cx);
        self.erase(cx, self.membership_tombstones());
        Ok(Response::Done)
    }
}

fn fetched(index: i32, value: Option<&Committed>) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default()
        .with_partition_index(index)
        .with_committed_offset(value.map_or(-1, |value| value.offset))
        .with_committed_leader_epoch(value.map_or(-1, |value| value.leader_epoch))
        .with_metadata(Some(text(value.map_or("", |value| &value.metadata))))
}

fn unstable(index: i32) -> OffsetFetchResponsePartitions {
    fetched(index, None).with_error_code(ErrorCode::UnstableOffsetCommit.code())
}
