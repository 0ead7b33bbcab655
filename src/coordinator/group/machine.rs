//! The groups of one partition of the offsets topic. Time and requests come in; records and answers go out.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::context::{Change, Context};
use super::offset_table::Committers;
use super::pending::{PendingByProducer, Verifying};
use super::records::{Record, decode};
use super::state::{Group, Members};
use super::sweep::Sweep;
use super::topic_names::TopicNames;
use super::{Answer, Denial, Finished, Job, MAX_GROUPS, Name, Request, Response, count_visits, describe, weights};
use crate::config::GroupConfig;
use crate::coordinator::load::Replay;
use crate::coordinator::memory::{Budget, Charge, Growth};
use crate::coordinator::{Effects, Machine, Replicas, Uncommitted, Waiter};
use crate::metadata::Image;
use crate::protocol::marker::Marker;
use crate::types::ErrorCode;

const ALARMS_PER_TURN: usize = 64;
/// Groups, their members and their topics.
const ITEMS_PER_PAGE: usize = 2048;

#[derive(Default)]
pub struct LoadProgress {
    pub groups: usize,
    pub offsets: usize,
    reached: Option<Name>,
}

pub struct Groups {
    pub(super) groups: BTreeMap<Name, Group>,
    pub(super) pending_by_producer: PendingByProducer,
    pub(super) verifying: Verifying,
    /// At most one for each group. A heartbeat only moves a deadline later, and so leaves the alarm alone.
    alarms: BTreeSet<(Duration, Name)>,
    pub(super) sweep: Sweep,
    /// How far the groups' clock is behind the shard's.
    paused_for: Duration,
    pub(super) cx: Context,
}

impl Replay for Groups {
    fn replay(&mut self, key: &[u8], value: Option<&[u8]>, written_ms: i64) -> Option<()> {
        let Some((id, record)) = decode(key, value)? else { return Some(()) };
        self.edit_group(id, |group, cx| group.replay(cx, record, written_ms));
        Some(())
    }

    fn replay_pending(&mut self, producer_id: i64, key: &[u8], value: Option<&[u8]>) -> Option<()> {
        let (id, Record::Offset(topic, index, Some(value))) = decode(key, value)?? else { return None };
        self.add_pending(producer_id, id, topic, index, value);
        Some(())
    }

    fn replay_marker(&mut self, marker: &Marker) {
        self.end_pending(marker);
    }
}

impl Machine for Groups {
    type Request = Request;
    type Answer = Answer;
    type Job = Job;
    type LoadProgress = LoadProgress;
    type Change = Change;

    fn set_time(&mut self, now: Duration, wall_ms: i64) {
        if self.cx.is_read_only() {
            self.paused_for = now - self.cx.now;
        }
        (self.cx.now, self.cx.wall_ms) = (now - self.paused_for, wall_ms);
    }

    fn set_replicas(&mut self, replicas: Replicas) {
        self.cx.replicas = replicas;
    }

    /// Consumer groups notice changed topics at their next heartbeat, so this visits none.
    fn set_image(&mut self, image: Image, max_batch_bytes: usize) {
        let old = std::mem::replace(&mut self.cx.image, image);
        let image = &self.cx.image;
        if image.last_deleted() != old.last_deleted() {
            let gone = old.names_changed_in(image).filter(|name| old.topic_named(name).is_some());
            gone.for_each(|topic| self.sweep.request_for(topic, &self.cx));
        }
        // Matches that were too large to store may fit under another limit.
        if Arc::ptr_eq(&image.acls, &old.acls) && max_batch_bytes == self.cx.max_batch_bytes {
            self.cx.topic_names.note(old.names_changed_in(image));
        } else {
            self.cx.topic_names.note_all();
        }
        self.cx.max_batch_bytes = max_batch_bytes;
        self.cx.image_version += 1;
    }

    fn resume(&mut self, progress: &mut LoadProgress) -> bool {
        let (page, next) = self.page(progress.reached.take());
        progress.groups += page.len();
        progress.offsets += page.iter().map(|group| group.offsets.count()).sum::<usize>();
        let with_members = page.into_iter().filter(|group| group.has_members());
        for id in with_members.map(|group| group.id.clone()).collect::<Vec<_>>() {
            self.with_group(&id, Group::resume);
        }
        self.sweep.request();
        progress.reached = next;
        progress.reached.is_some()
    }

    fn dismiss_waiters(&mut self, code: ErrorCode) {
        let is_waiting = |group: &&Group| matches!(&group.members, Members::Classic(group) if group.is_rebalancing());
        for id in Vec::from_iter(self.groups.values().filter(is_waiting).map(|group| group.id.clone())) {
            self.with_group(&id, |group, cx| {
                if let Members::Classic(group) = &mut group.members {
                    group.dismiss_waiters(cx, code);
                }
            });
        }
    }

    fn uncommitted(&mut self) -> &mut Uncommitted<Change> {
        &mut self.cx.uncommitted
    }

    fn effects(&mut self) -> &mut Effects<Answer, Job> {
        &mut self.cx.effects
    }

    fn handle(&mut self, request: &Request, waiter: Waiter) {
        let outcome =
            if self.cx.is_read_only() { self.serve_read_only(request, waiter) } else { self.serve(request, waiter) };
        if let Some(answer) = outcome.transpose() {
            self.answer(request, waiter, answer);
        }
    }

    fn next_deadline(&self) -> Option<Duration> {
        let first = self.alarms.first().map(|(at, _)| *at).into_iter().chain(self.sweep.due()).min();
        first.filter(|_| !self.cx.is_read_only()).map(|at| at + self.paused_for)
    }

    fn on_timeout(&mut self) {
        if self.cx.is_read_only() {
            return;
        }
        for _ in 0..ALARMS_PER_TURN {
            let Some((_, id)) = self.alarms.first().filter(|(at, _)| *at <= self.cx.now).cloned() else { break };
            self.alarms.pop_first();
            self.with_group(&id, |group, cx| {
                group.alarm = None;
                cx.earliest = group.on_timeout(cx);
            });
        }
        self.sweep_if_due();
    }
}

impl Groups {
    pub fn new(config: Arc<GroupConfig>, budget: &Rc<Budget>, seed: u64) -> Self {
        let cx = Context {
            config,
            image: Image::default(),
            image_version: 1,
            topic_names: TopicNames::default(),
            max_batch_bytes: 0,
            replicas: Replicas::default(),
            now: Duration::ZERO,
            wall_ms: 0,
            random: fastrand::Rng::with_seed(seed),
            effects: Effects::default(),
            uncommitted: Uncommitted::new(budget),
            memory: Charge::new(budget),
            committers: Committers::default(),
            earliest: None,
            quiet_until: Duration::ZERO,
        };
        Self {
            groups: BTreeMap::new(),
            pending_by_producer: PendingByProducer::new(),
            verifying: Verifying::new(),
            alarms: BTreeSet::new(),
            sweep: Sweep::default(),
            paused_for: Duration::ZERO,
            cx,
        }
    }

    /// `None` means that a group has taken the waiter, and will answer it.
    pub(super) fn serve(&mut self, request: &Request, waiter: Waiter) -> Result<Option<Response>, Denial> {
        let may_create = match request {
            Request::Join { .. } | Request::Commit { .. } => true,
            Request::ConsumerHeartbeat { request, .. } => request.member_epoch == 0,
            _ => false,
        };
        match request {
            Request::List(filter, after) => {
                let (page, next) = self.page(after.clone());
                Ok(Some(Response::Listed(describe::list(page.into_iter(), filter), next)))
            }
            Request::Positions(after) => {
                let (page, next) = self.page(after.clone());
                Ok(Some(Response::Positions(describe::positions(&page, &self.cx.image), next)))
            }
            _ if may_create && let Err(denial) = self.check_room(request.group()) => Err(denial),
            _ => self.with_group(request.group(), |group, cx| serve(group, cx, request, waiter)),
        }
    }

    pub fn finish(&mut self, finished: Finished) {
        self.with_group(&finished.group.clone(), |group, cx| {
            if let Members::Consumer(group) = &mut group.members {
                group.finish(cx, finished);
            }
        });
    }

    /// As many groups as one turn can visit, and the last one's id unless they are all that was left.
    fn page(&self, after: Option<Name>) -> (Vec<&Group>, Option<Name>) {
        let (mut page, mut work) = (Vec::new(), 0);
        for (id, group) in self.groups.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)) {
            page.push(group);
            work += 1 + group.member_count() + group.offsets.count();
            if work >= ITEMS_PER_PAGE {
                return (page, Some(id.clone()));
            }
        }
        (page, None)
    }

    pub(super) fn check_room(&self, id: &str) -> Result<(), Denial> {
        if self.groups.contains_key(id) {
            return Ok(());
        }
        if self.groups.len() >= MAX_GROUPS {
            return Err(Denial::new(ErrorCode::PolicyViolation, "This coordinator has as many groups as it can hold."));
        }
        Ok(self.cx.check_memory(id, Growth::New, weights::of_group(id) + weights::MEMBERSHIP)?)
    }

    pub(super) fn edit_group<T>(&mut self, id: &str, action: impl FnOnce(&mut Group, &mut Context) -> T) -> T {
        lend(&mut self.groups, &mut self.cx, id, action)
    }

    /// As `edit_group`, for an action that may change the group's members or deadlines.
    pub(super) fn with_group<T>(&mut self, id: &str, action: impl FnOnce(&mut Group, &mut Context) -> T) -> T {
        let Self { groups, alarms, sweep, cx, .. } = self;
        lend(groups, cx, id, |group, cx| {
            let result = action(group, cx);
            group.settle_protocol(cx);

            let earliest = cx.earliest.take().into_iter().chain(group.alarm).min().filter(|_| !group.is_vacant());
            if earliest != group.alarm {
                if let Some(old) = std::mem::replace(&mut group.alarm, earliest) {
                    alarms.remove(&(old, group.id.clone()));
                }
                alarms.extend(earliest.map(|at| (at, group.id.clone())));
            }
            if !group.is_vacant() {
                sweep.keep_scheduled(cx);
            }
            result
        })
    }
}

/// A group that does not exist is lent as a vacant one, and is kept only if `action` gives it something.
fn lend<T>(
    groups: &mut BTreeMap<Name, Group>,
    cx: &mut Context,
    id: &str,
    action: impl FnOnce(&mut Group, &mut Context) -> T,
) -> T {
    let group = match groups.get_mut(id) {
        Some(group) => group,
        None => groups.entry(id.into()).or_insert_with_key(|id| Group::new(id.clone())),
    };
    count_visits(1);
    let before = group.weight();
    let result = action(group, cx);
    cx.memory.replace(before, group.weight());
    if group.is_vacant() {
        groups.remove(id);
    }
    result
}

fn serve(group: &mut Group, cx: &mut Context, request: &Request, waiter: Waiter) -> Result<Option<Response>, Denial> {
    let response = match (request, &mut group.members) {
        (Request::Join { request, version, client, subject }, _) => {
            return group.join(cx, request, *version, client, subject, waiter);
        }
        (Request::Sync(request), Members::Classic(group)) => return group.sync(cx, request, waiter),
        (Request::Sync(request), Members::Consumer(group)) => group.classic_sync(cx, request),
        (Request::Heartbeat(request), Members::Classic(group)) => group.heartbeat(cx, request),
        (Request::Heartbeat(request), Members::Consumer(group)) => group.classic_heartbeat(cx, request),
        (Request::Sync(_) | Request::Heartbeat(_), Members::None) => Err(ErrorCode::UnknownMemberId.into()),
        (Request::Leave(request), _) => Ok(group.leave(cx, request)),
        (Request::ConsumerHeartbeat { request, client, subject }, _) => {
            group.consumer_heartbeat(cx, request, client, subject)
        }
        (Request::Commit { request, version }, _) => group.commit(cx, request, *version),
        (Request::FetchOffsets { request, require_stable }, _) => group.fetch_offsets(cx, request, *require_stable),
        (Request::DeleteOffsets(request), _) => group.delete_offsets(cx, request),
        (Request::Describe(_), _) => group.describe(),
        (Request::DescribeConsumer(_), _) => group.describe_consumer(cx),
        (Request::Delete(_), _) => group.delete(cx),
        (Request::List(..) | Request::Positions(_), _) => unreachable!("a listing is about no single group"),
    };
    response.map(Some)
}
