//! The transactional ids of one partition of the transactions topic.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tracing::{info, warn};

use super::records::{Record, decode};
use super::{Answer, Filter, Listed, Phase, Request, Response, State, WriteMarkers, rules};
use crate::config::TransactionConfig;
use crate::coordinator::load::Replay;
use crate::coordinator::memory::{Budget, Charge, Growth, Weight};
use crate::coordinator::{Effects, Machine, Name, Replicas, Uncommitted, Waiter};
use crate::metadata::Image;
use crate::protocol::marker::{Marker, Outcome};
use crate::types::{ErrorCode, LeaderEpoch, PartitionId};

/// A request waits this long for the markers of the transaction before it, and is then told to retry.
pub(super) const LONGEST_WAIT: Duration = Duration::from_millis(500);
pub(super) const MAX_WAITING: usize = 4096;
const ALARMS_PER_TURN: usize = 256;
const IDS_PER_PAGE: usize = 2048;
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct LoadProgress {
    pub ids: usize,
    pub prepared: usize,
    reached: Option<Name>,
}

struct Entry {
    state: State,
    /// When an open transaction times out, an idle id expires, or those who wait for markers give up.
    alarm: Option<Duration>,
    waiting: Vec<(Request, Waiter)>,
}

pub struct Transactions {
    config: Arc<TransactionConfig>,
    epoch: LeaderEpoch,
    entries: BTreeMap<Name, Entry>,
    alarms: BTreeSet<(Duration, Name)>,
    memory: Charge,
    /// Each with the state before it.
    uncommitted: Uncommitted<Option<State>>,
    replicas: Replicas,
    image: Image,
    max_batch_bytes: usize,
    now: Duration,
    wall_ms: i64,
    quiet_until: Duration,
    effects: Effects<Answer, WriteMarkers>,
}

impl Replay for Transactions {
    fn replay(&mut self, key: &[u8], value: Option<&[u8]>, _: i64) -> Option<()> {
        match decode(key, value)? {
            Some((id, Some(state))) => self.store(&id.into(), state),
            Some((id, None)) => self.remove(id),
            None => {}
        }
        Some(())
    }
}

impl Machine for Transactions {
    type Request = Request;
    type Answer = Answer;
    type Job = WriteMarkers;
    type LoadProgress = LoadProgress;
    type Change = Option<State>;

    fn set_time(&mut self, now: Duration, wall_ms: i64) {
        (self.now, self.wall_ms) = (now, wall_ms);
    }

    fn set_image(&mut self, image: Image, max_batch_bytes: usize) {
        (self.image, self.max_batch_bytes) = (image, max_batch_bytes);
    }

    fn set_replicas(&mut self, replicas: Replicas) {
        self.replicas = replicas;
    }

    fn resume(&mut self, progress: &mut LoadProgress) -> bool {
        let page: Vec<_> =
            self.page(progress.reached.take()).map(|(id, entry)| (id.clone(), entry.state.phase)).collect();
        for (id, phase) in &page {
            progress.ids += 1;
            progress.prepared += usize::from(matches!(phase, Phase::Prepared(_)));
            self.enter_phase(id);
        }
        progress.reached = page.get(IDS_PER_PAGE - 1).map(|(id, _)| id.clone());
        progress.reached.is_some()
    }

    fn handle(&mut self, request: &Request, waiter: Waiter) {
        let Some(answer) = self.serve(request, waiter).transpose() else { return };
        match self.replicas {
            Replicas::TooFew => {
                let is_sure = self.uncommitted.lists_all() && !is_fatal(&answer);
                let answer = if is_sure { answer } else { Err(ErrorCode::CoordinatorNotAvailable) };
                return self.effects.prompt_answers.push((waiter, answer));
            }
            // A successor may know better. Only the true leader can commit a record, and this one changes no id.
            Replicas::Enough if is_fatal(&answer) && self.effects.batches.is_empty() => {
                self.effects.batches.write_anyway([Record("", None)].into_iter(), self.max_batch_bytes);
            }
            Replicas::Enough | Replicas::One => {}
        }
        self.effects.answers.push((waiter, answer));
    }

    fn next_deadline(&self) -> Option<Duration> {
        self.alarms.first().map(|(at, _)| *at).filter(|_| !self.is_read_only())
    }

    fn on_timeout(&mut self) {
        for _ in 0..ALARMS_PER_TURN {
            let due = self.alarms.first().filter(|(at, _)| *at <= self.now && !self.is_read_only());
            let Some((_, id)) = due.cloned() else { break };
            self.set_alarm(&id, None);
            let state = &self.entries[&id].state;
            match state.phase {
                Phase::Ongoing => {
                    info!(transactional_id = ?id, "aborting a transaction that is open after {} ms", state.timeout_ms);
                    self.advance(&id, state.prepared_with_bump(Outcome::Abort, Some(state.producer), None));
                }
                Phase::Prepared(_) => self.dismiss(&id, ErrorCode::ConcurrentTransactions),
                Phase::Empty | Phase::Complete(_) => {
                    self.effects.batches.write_anyway([Record(&id, None)].into_iter(), self.max_batch_bytes);
                    self.remove(&id);
                }
            }
        }
    }

    fn dismiss_waiters(&mut self, code: ErrorCode) {
        let waiting = self.entries.values_mut().flat_map(|entry| entry.waiting.drain(..));
        self.effects.answers.extend(waiting.map(|(_, waiter)| (waiter, Err(code))));
    }

    fn uncommitted(&mut self) -> &mut Uncommitted<Option<State>> {
        &mut self.uncommitted
    }

    fn effects(&mut self) -> &mut Effects<Answer, WriteMarkers> {
        &mut self.effects
    }
}

/// Whether a producer gives up its transaction, or gives up altogether, on this answer.
fn is_fatal(answer: &Answer) -> bool {
    match answer {
        Err(ErrorCode::ProducerFenced | ErrorCode::InvalidTxnState | ErrorCode::InvalidProducerIdMapping) => true,
        Ok(Response::Added(results)) => results.contains(&Err(ErrorCode::InvalidTxnState)),
        _ => false,
    }
}

impl Transactions {
    /// `epoch` is that of the partition's leader. Markers carry it, and so fence earlier coordinators.
    pub fn new(config: Arc<TransactionConfig>, budget: &Rc<Budget>, epoch: LeaderEpoch) -> Self {
        Self {
            config,
            epoch,
            entries: BTreeMap::new(),
            alarms: BTreeSet::new(),
            memory: Charge::new(budget),
            uncommitted: Uncommitted::new(budget),
            replicas: Replicas::default(),
            image: Image::default(),
            max_batch_bytes: 0,
            now: Duration::ZERO,
            wall_ms: 0,
            quiet_until: Duration::ZERO,
            effects: Effects::default(),
        }
    }

    /// All markers of this id's `WriteMarkers` are committed. The next transaction's first record shares this one's write.
    pub fn complete(&mut self, id: &Name) {
        let entry = self.entry(id);
        let Phase::Prepared(outcome) = entry.state.phase else { unreachable!("only its markers end a prepared phase") };
        let (next, mut waiting) = (entry.state.completed(outcome), std::mem::take(&mut entry.waiting));
        self.advance(id, next);
        // A repeated EndTxn must not meet the transaction that a request beside it begins.
        waiting.sort_by_key(|(request, _)| !matches!(request, Request::End(..)));
        waiting.iter().for_each(|(request, waiter)| self.handle(request, *waiter));
    }

    fn is_read_only(&self) -> bool {
        self.replicas == Replicas::TooFew
    }

    /// While nothing can be committed, the changed ids with their committed states.
    fn hidden_changes(&self) -> impl DoubleEndedIterator<Item = (&Name, Option<&State>)> {
        let changes = self.is_read_only().then(|| self.uncommitted.changes());
        changes.into_iter().flatten().map(|(id, before)| (id, before.as_ref()))
    }

    /// `None` means that the request waits.
    fn serve(&mut self, request: &Request, waiter: Waiter) -> Result<Option<Response>, ErrorCode> {
        let state = self.entries.get(request.id()).map(|entry| &entry.state);
        let committed = self.hidden_changes().find(|(id, _)| ***id == *request.id()).map(|(_, before)| before);
        let known = state.ok_or(ErrorCode::InvalidProducerIdMapping);
        let (id, step) = match request {
            Request::List(filter, after) => return Ok(Some(self.list(filter, after.clone()))),
            _ if request.id().is_empty() => return Err(ErrorCode::InvalidRequest),
            Request::Describe(_) => {
                let state = committed.unwrap_or(state).ok_or(ErrorCode::TransactionalIdNotFound)?;
                return Ok(Some(Response::Described(Box::new(state.clone()))));
            }
            Request::Init(_, init) if !(1..=self.config.max_timeout_ms).contains(&init.timeout_ms) => {
                return Err(ErrorCode::InvalidTransactionTimeout);
            }
            _ if committed.is_some() => return Err(ErrorCode::CoordinatorNotAvailable),
            Request::Init(id, init) if state.is_none() => {
                let fits = self.memory.check(Growth::New, State::weight_of_id(id).stored, id, self.wall_ms);
                (id, fits.or(Err(ErrorCode::PolicyViolation)).and_then(|()| rules::init(None, init))?)
            }
            Request::Init(id, init) => (id, rules::init(state, init)?),
            Request::AddPartitions(id, add) => (id, rules::add_partitions(known?, add, &self.image, self.wall_ms)?),
            Request::End(id, end) => (id, rules::end(known?, end, self.wall_ms)?),
        };
        if self.is_read_only() && (step.next.is_some() || step.response.is_none()) {
            return Err(ErrorCode::CoordinatorNotAvailable);
        }
        match step.next {
            Some(next) if next.phase == Phase::Ongoing => self.grow(id, next)?,
            Some(next) => self.advance(id, next),
            None => {}
        }
        if step.response.is_none() {
            self.park(id, request, waiter)?;
        }
        Ok(step.response)
    }

    fn park(&mut self, id: &Name, request: &Request, waiter: Waiter) -> Result<(), ErrorCode> {
        let waiting = &mut self.entry(id).waiting;
        if waiting.len() >= MAX_WAITING {
            return Err(ErrorCode::ConcurrentTransactions);
        }
        waiting.push((request.clone(), waiter));
        if waiting.len() == 1 {
            self.set_alarm(id, Some(self.now + LONGEST_WAIT));
        }
        Ok(())
    }

    fn dismiss(&mut self, id: &str, code: ErrorCode) {
        let waiting = std::mem::take(&mut self.entry(id).waiting);
        self.effects.answers.extend(waiting.into_iter().map(|(_, waiter)| (waiter, Err(code))));
    }

    /// Adding partitions is the only step that can be refused for its size. A transaction can always end.
    fn grow(&mut self, id: &Name, mut next: State) -> Result<(), ErrorCode> {
        let growth = next.weight(id).active.saturating_sub(self.entries[id].state.weight(id).active);
        self.memory.check(Growth::Active, growth, id, self.wall_ms).or(Err(ErrorCode::ConcurrentTransactions))?;
        next.updated_ms = self.wall_ms;
        if self.effects.batches.write([Record(id, Some(&next))].into_iter(), self.max_batch_bytes).is_err() {
            if self.now >= self.quiet_until {
                self.quiet_until = self.now + WARNING_INTERVAL;
                warn!("a transaction's partitions do not fit a record; raise max.message.bytes of __transaction_state");
            }
            return Err(ErrorCode::UnknownServerError);
        }
        let begins = self.entries[id].state.phase != Phase::Ongoing;
        self.store(id, next);
        if begins {
            self.enter_phase(id);
        }
        Ok(())
    }

    fn advance(&mut self, id: &Name, mut next: State) {
        next.updated_ms = self.wall_ms;
        self.effects.batches.write_anyway([Record(id, Some(&next))].into_iter(), self.max_batch_bytes);
        self.store(id, next);
        self.enter_phase(id);
    }

    /// Starts what ends the id's present phase.
    fn enter_phase(&mut self, id: &Name) {
        let state = &self.entries[id].state;
        // A wall clock that was set back must not lengthen the wait.
        let after = |since_ms: i64, span_ms: i32| {
            let passed_ms = self.wall_ms.saturating_sub(since_ms).max(0);
            Some(self.now + Duration::from_millis(i64::from(span_ms).saturating_sub(passed_ms).max(0) as u64))
        };
        let alarm = match state.phase {
            Phase::Ongoing => after(state.started_ms, state.timeout_ms),
            Phase::Empty | Phase::Complete(_) => after(state.updated_ms, self.config.id_expiration_ms),
            Phase::Prepared(outcome) => {
                let job = self.markers_for(id, state, outcome);
                self.effects.jobs.push(job);
                None
            }
        };
        self.set_alarm(id, alarm);
    }

    fn markers_for(&self, id: &Name, state: &State, outcome: Outcome) -> WriteMarkers {
        let (producer_id, producer_epoch) = (state.producer.id, state.producer.epoch);
        let marker =
            Marker { producer_id, producer_epoch, coordinator_epoch: self.epoch.0, outcome, is_v2: state.is_v2 };
        let topics = state.partitions.iter().filter_map(|(name, all)| Some((self.image.topic_named(name)?.id, all)));
        let partitions =
            topics.flat_map(|(topic, indexes)| indexes.iter().map(move |&index| PartitionId { topic, index }));
        WriteMarkers { id: id.clone(), marker, partitions: partitions.collect() }
    }

    fn entry(&mut self, id: &str) -> &mut Entry {
        self.entries.get_mut(id).expect("the caller has found the id")
    }

    fn set_alarm(&mut self, id: &Name, alarm: Option<Duration>) {
        if let Some(old) = std::mem::replace(&mut self.entry(id).alarm, alarm) {
            self.alarms.remove(&(old, id.clone()));
        }
        // The entry's own copy of the name, or each would be held twice.
        let (id, _) = self.entries.get_key_value(id).expect("it was just found");
        self.alarms.extend(alarm.map(|at| (at, id.clone())));
    }

    fn store(&mut self, id: &Name, state: State) {
        self.memory.replace(Weight::default(), state.weight(id));
        let before = match self.entries.get_mut(id) {
            Some(entry) => Some(std::mem::replace(&mut entry.state, state)),
            None => self.entries.insert(id.clone(), Entry { state, alarm: None, waiting: Vec::new() }).and(None),
        };
        self.retire(id, before);
    }

    /// For an id without an alarm.
    fn remove(&mut self, id: &str) {
        if let Some((id, entry)) = self.entries.remove_entry(id) {
            self.retire(&id, Some(entry.state));
        }
    }

    fn retire(&mut self, id: &Name, before: Option<State>) {
        let weight = before.as_ref().map(|state| state.weight(id)).unwrap_or_default();
        self.memory.replace(weight, Weight::default());
        self.uncommitted.push(id, before, weight.active);
    }

    fn page(&self, after: Option<Name>) -> impl Iterator<Item = (&Name, &Entry)> {
        self.entries.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)).take(IDS_PER_PAGE)
    }

    fn list(&self, filter: &Filter, after: Option<Name>) -> Response {
        let passes = |state: &State| {
            filter.phases.contains(&state.phase)
                && (filter.producer_ids.is_empty() || filter.producer_ids.contains(&state.producer.id))
                && filter.older_than_ms.is_none_or(|age_ms| self.wall_ms.saturating_sub(state.started_ms) > age_ms)
        };
        let committed = BTreeMap::from_iter(self.hidden_changes().rev());
        let listed = self.page(after.clone()).filter_map(|(id, entry)| {
            let state = committed.get(id).copied().unwrap_or(Some(&entry.state)).filter(|state| passes(state))?;
            Some(Listed { id: id.clone(), producer_id: state.producer.id, phase: state.phase })
        });
        Response::Listed(listed.collect(), self.page(after).nth(IDS_PER_PAGE - 1).map(|(id, _)| id.clone()))
    }
}
