//! Incremental fetch sessions (KIP-227). A session lives on the shard of its connection; a client that comes back
//! on another is told that it is gone, and starts a new one. So is anyone but the principal that began it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::subscription::Subscription;
use crate::env::MemoryUse;
use crate::protocol::fetch::Head;
use crate::types::ErrorCode;

pub const NO_SESSION: i32 = 0;
const NEW_SESSION_EPOCH: i32 = 0;
const SESSIONLESS_EPOCH: i32 = -1;
/// A session that is in use is never evicted, or busy clients would take turns at losing theirs.
const EVICTABLE_AFTER: Duration = Duration::from_secs(120);
/// In all of a shard's sessions together.
const MAX_PARTITIONS: usize = 250_000;
/// In its subscription, at its owner, and in a fetch that is being served.
const BYTES_PER_PARTITION: usize = 768;
/// A subscription itself takes as much as this many partitions. The slots bound that for sessions.
const PARTITIONS_PER_SUBSCRIPTION: usize = 3;
/// Errors are sent every time, so in a session a few bytes would buy a large answer again and again.
const MAX_ERRORS: usize = 1000;

struct Session {
    principal: Arc<str>,
    next_epoch: i32,
    by_id: bool,
    used: Duration,
    /// A fetch has it while it is served, and loses it if its connection ends.
    subscription: Option<Subscription>,
}

/// A bound on the partitions of subscriptions.
struct Allowance {
    used: Rc<Cell<usize>>,
    most: usize,
    /// Over the budget each partition counts several times.
    scale: usize,
}

/// Counts a subscription's partitions for as long as it lives, which may be longer than its session.
pub struct Charge(Rc<Cell<usize>>, usize);

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.update(|used| used - self.1);
    }
}

impl Allowance {
    fn new(bytes: usize) -> Self {
        Self { used: Rc::default(), most: MAX_PARTITIONS.min(bytes / BYTES_PER_PARTITION), scale: 1 }
    }

    fn has_room(&self, partitions: usize) -> bool {
        (self.used.get() + partitions) * self.scale <= self.most
    }

    fn charge(&self, partitions: usize) -> Charge {
        self.used.update(|used| used + partitions);
        Charge(self.used.clone(), partitions)
    }
}

pub struct Sessions {
    sessions: BTreeMap<i32, Session>,
    slots: usize,
    in_sessions: Allowance,
    in_connections: Allowance,
}

pub fn is_incremental(head: &Head) -> bool {
    !matches!(head.session_epoch, NEW_SESSION_EPOCH | SESSIONLESS_EPOCH)
}

impl Sessions {
    pub fn new(slots: usize, shard_memory: usize) -> Self {
        let (in_sessions, in_connections) = (Allowance::new(shard_memory / 16), Allowance::new(shard_memory / 32));
        Self { sessions: BTreeMap::new(), slots, in_sessions, in_connections }
    }

    /// A connection gives up its subscription at its next fetch if there is no longer room for it.
    pub fn note_memory_use(&mut self, memory: MemoryUse) {
        self.in_connections.scale = memory.divisor();
    }

    /// Takes out the session that a request names. Gives its subscription if the request is incremental.
    pub(super) fn take(
        &mut self,
        head: &Head,
        by_id: bool,
        principal: &str,
    ) -> Result<Option<Subscription>, ErrorCode> {
        match self.sessions.get(&head.session_id).filter(|known| *known.principal == *principal) {
            None if is_incremental(head) => Err(ErrorCode::FetchSessionIdNotFound),
            None => Ok(None),
            Some(_) if !is_incremental(head) => Ok(self.sessions.remove(&head.session_id).and(None)),
            Some(known) if known.next_epoch != head.session_epoch => Err(ErrorCode::InvalidFetchSessionEpoch),
            Some(known) if known.by_id != by_id => Err(ErrorCode::FetchSessionTopicIdError),
            Some(_) => {
                let subscription = self.sessions.remove(&head.session_id).and_then(|session| session.subscription);
                subscription.map(Some).ok_or(ErrorCode::FetchSessionIdNotFound)
            }
        }
    }

    /// Gives the id of the session in which a fetch is served. The client takes none as the end of its session.
    pub(super) fn admit(
        &mut self,
        head: &Head,
        by_id: bool,
        principal: &Arc<str>,
        subscription: &mut Subscription,
        now: Duration,
        mut random: impl FnMut() -> u64,
    ) -> i32 {
        let (is_wanted, room) =
            (head.session_epoch != SESSIONLESS_EPOCH && subscription.len() > 0, subscription.room());
        let had = subscription.charge.take().map_or(0, |charge| charge.1);
        if !is_wanted || !self.make_room(room, now) {
            let (allowance, partitions) = (&self.in_connections, room + PARTITIONS_PER_SUBSCRIPTION);
            subscription.charge = match is_incremental(head) {
                // The request's size does not show these.
                true => Some(self.in_sessions.charge(had)),
                false => allowance.has_room(partitions).then(|| allowance.charge(partitions)),
            };
            return NO_SESSION;
        }
        subscription.charge = Some(self.in_sessions.charge(room));
        let mut id = head.session_id;
        while !is_incremental(head) && (id == head.session_id || id == NO_SESSION || self.sessions.contains_key(&id)) {
            id = (random() >> 33) as i32;
        }
        let next_epoch = head.session_epoch.checked_add(1).unwrap_or(1);
        self.sessions
            .insert(id, Session { principal: principal.clone(), next_epoch, by_id, used: now, subscription: None });
        id
    }

    /// Gives the id to answer with.
    pub(super) fn end_if_failing(&mut self, id: i32, errors: usize) -> i32 {
        if errors > MAX_ERRORS {
            self.sessions.remove(&id);
            return NO_SESSION;
        }
        id
    }

    pub(super) fn put_back(&mut self, id: i32, principal: &str, subscription: Subscription) {
        if let Some(session) = self.sessions.get_mut(&id).filter(|known| *known.principal == *principal) {
            session.subscription.get_or_insert(subscription);
        }
    }

    fn make_room(&mut self, partitions: usize, now: Duration) -> bool {
        while self.sessions.len() >= self.slots || !self.in_sessions.has_room(partitions) {
            match self.sessions.iter().min_by_key(|(_, session)| session.used) {
                Some((&id, session)) if now - session.used >= EVICTABLE_AFTER => self.sessions.remove(&id),
                _ => return false,
            };
        }
        true
    }
}
