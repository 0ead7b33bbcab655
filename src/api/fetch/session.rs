//! Incremental fetch sessions (KIP-227). A session lives on the shard of its connection; a client that comes back
//! on another is told that it is gone, and starts a new one. So is anyone but the principal that began it.

use std::cell::Cell;
use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use kafka_protocol::messages::{FetchRequest, TopicName};
use uuid::Uuid;

use super::{Answer, Key, Position, TopicKey};
use crate::api::shapes::topic_name;
use crate::types::{ErrorCode, Id, LeaderEpoch, Offset};

const NO_SESSION: i32 = 0;
const NEW_SESSION_EPOCH: i32 = 0;
const SESSIONLESS_EPOCH: i32 = -1;
/// A session that is in use is never evicted, or busy clients would take turns at losing theirs.
const EVICTABLE_AFTER: Duration = Duration::from_secs(120);
/// In all of a shard's sessions together.
const MAX_PARTITIONS: usize = 250_000;
/// In its session, and in a fetch that is being served from it.
const BYTES_PER_PARTITION: usize = 768;
const MAX_ERRORS: usize = 1000;

struct Tracked {
    position: Position,
    /// The high watermark, last stable offset and log start that the client was last told, unless that was an error.
    told: Option<[Offset; 3]>,
}

struct Session {
    principal: Arc<str>,
    next_epoch: i32,
    by_id: bool,
    used: Duration,
    partitions: IndexMap<Key, Tracked>,
}

pub struct Sessions {
    sessions: BTreeMap<i32, Session>,
    slots: usize,
    partitions: usize,
    max_partitions: usize,
    /// The partitions of incremental fetches in progress, which may outlive their sessions.
    serving: Rc<Cell<usize>>,
}

struct Serving(Rc<Cell<usize>>, usize);

impl Drop for Serving {
    fn drop(&mut self) {
        self.0.update(|partitions| partitions - self.1);
    }
}

pub(super) struct Opened {
    pub id: i32,
    pub is_incremental: bool,
    pub partitions: Vec<(Key, Position)>,
    _serving: Serving,
}

impl Sessions {
    pub fn new(slots: usize, shard_memory: usize) -> Self {
        let max_partitions = MAX_PARTITIONS.min(shard_memory / 16 / BYTES_PER_PARTITION);
        Self { sessions: BTreeMap::new(), slots, partitions: 0, max_partitions, serving: Rc::default() }
    }

    /// Says which partitions a request stands for.
    pub(super) fn open(
        &mut self,
        request: &FetchRequest,
        by_id: bool,
        principal: &Arc<str>,
        now: Duration,
        mut random: impl FnMut() -> u64,
    ) -> Result<Opened, ErrorCode> {
        let (mut id, epoch) = (request.session_id, request.session_epoch);
        let is_incremental = !matches!(epoch, NEW_SESSION_EPOCH | SESSIONLESS_EPOCH);
        let mut session =
            Session { principal: principal.clone(), next_epoch: 1, by_id, used: now, partitions: IndexMap::new() };
        let own = self.sessions.get(&id).filter(|known| known.principal == *principal);
        if is_incremental {
            match own {
                None => return Err(ErrorCode::FetchSessionIdNotFound),
                Some(known) if known.next_epoch != epoch => return Err(ErrorCode::InvalidFetchSessionEpoch),
                Some(known) if known.by_id != by_id => return Err(ErrorCode::FetchSessionTopicIdError),
                Some(_) => session.next_epoch = epoch.checked_add(1).unwrap_or(1),
            }
        }
        if own.is_some()
            && let Some(old) = self.remove(id).filter(|_| is_incremental)
        {
            session.partitions = old.partitions;
        }
        // The request's size does not show these. The client will name them all in its next one.
        let unnamed = session.partitions.len();
        if self.serving.get() + unnamed > self.max_partitions {
            return Err(ErrorCode::FetchSessionIdNotFound);
        }
        self.serving.update(|partitions| partitions + unnamed);
        let _serving = Serving(self.serving.clone(), unnamed);
        session.update(request, is_incremental);
        let partitions = session.partitions.iter().map(|(key, tracked)| (key.clone(), tracked.position)).collect();

        let is_kept = epoch != SESSIONLESS_EPOCH && !session.partitions.is_empty();
        if !is_kept || !self.make_room(session.partitions.len(), now) {
            // The client takes an answer without a session id as the end of its session.
            return Ok(Opened { id: NO_SESSION, is_incremental, partitions, _serving });
        }
        while !is_incremental && (id == request.session_id || id == NO_SESSION || self.sessions.contains_key(&id)) {
            id = (random() >> 33) as i32;
        }
        self.partitions += session.partitions.len();
        self.sessions.insert(id, session);
        Ok(Opened { id, is_incremental, partitions, _serving })
    }

    /// Notes what the client is told, and drops from an incremental answer what it knows already. Gives the id to
    /// answer with.
    pub(super) fn settle(&mut self, id: i32, is_incremental: bool, answers: &mut Vec<Answer>) -> i32 {
        let Some(session) = self.sessions.get_mut(&id) else { return id };
        let mut served = Vec::new();
        answers.retain(|(key, result)| {
            let Some((place, _, tracked)) = session.partitions.get_full_mut(key) else { return true };
            let told =
                result.as_ref().ok().map(|fetched| [fetched.high_watermark, fetched.last_stable, fetched.log_start]);
            let has_records = result.as_ref().is_ok_and(|fetched| !fetched.records.is_empty());
            if has_records {
                served.push(place);
            }
            let has_changed = std::mem::replace(&mut tracked.told, told) != told;
            !is_incremental
                || has_records
                || has_changed
                || !result.as_ref().is_ok_and(|fetched| fetched.redirect.is_none())
        });
        session.send_to_back(&served);
        // Errors are sent every time, so a few bytes would buy a large answer again and again.
        if answers.iter().filter(|(_, result)| result.is_err()).count() > MAX_ERRORS {
            self.remove(id);
            return NO_SESSION;
        }
        id
    }

    fn remove(&mut self, id: i32) -> Option<Session> {
        self.sessions.remove(&id).inspect(|session| self.partitions -= session.partitions.len())
    }

    fn make_room(&mut self, partitions: usize, now: Duration) -> bool {
        while self.sessions.len() >= self.slots || self.partitions + partitions > self.max_partitions {
            match self.sessions.iter().min_by_key(|(_, session)| session.used) {
                Some((&id, session)) if now - session.used >= EVICTABLE_AFTER => self.remove(id),
                _ => return false,
            };
        }
        true
    }
}

impl Session {
    fn update(&mut self, request: &FetchRequest, is_incremental: bool) {
        // Names are copied, since a slice would keep its whole request in memory.
        let by_id = self.by_id;
        let key =
            |name: &TopicName, id: Uuid| if by_id { TopicKey::Id(Id(id)) } else { TopicKey::Name(topic_name(name)) };
        for topic in &request.topics {
            let topic_key = key(&topic.topic, topic.topic_id);
            for partition in &topic.partitions {
                let position = Position {
                    from: Offset(partition.fetch_offset),
                    max_bytes: partition.partition_max_bytes.try_into().unwrap_or(0),
                    leader_epoch: named(partition.current_leader_epoch),
                    last_epoch: named(partition.last_fetched_epoch),
                };
                let entry = self.partitions.entry((topic_key.clone(), partition.partition));
                entry.or_insert(Tracked { position, told: None }).position = position;
            }
        }
        if is_incremental && !request.forgotten_topics_data.is_empty() {
            let mut forgotten = HashSet::new();
            for topic in &request.forgotten_topics_data {
                let topic_key = key(&topic.topic, topic.topic_id);
                forgotten.extend(topic.partitions.iter().map(|&index| (topic_key.clone(), index)));
            }
            self.partitions.retain(|key, _| !forgotten.contains(key));
        }
    }

    /// Partitions that had records go last, or a limit on the whole would starve the others.
    fn send_to_back(&mut self, places: &[usize]) {
        if !places.is_empty() && places.len() < self.partitions.len() {
            let mut places_seen = 0..;
            let was_served = |_: &Key, _: &Tracked| places.binary_search(&places_seen.next().unwrap_or(0)).is_ok();
            self.partitions.sort_by_cached_key(was_served);
        }
    }
}

/// A fetch takes any negative epoch for none, and other requests only -1.
fn named(epoch: i32) -> Option<LeaderEpoch> {
    (epoch >= 0).then_some(LeaderEpoch(epoch))
}
