//! The groups of one partition of the offsets topic. Time and requests come in; records and answers go out.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use super::context::Context;
use super::pending::Claims;
use super::records::{Record, decode};
use super::state::{Group, Members};
use super::sweep::Sweep;
use super::{Answer, Denial, Finished, Job, MAX_GROUPS, Name, Request, Response, describe};
use crate::config::GroupConfig;
use crate::coordinator::load::Replay;
use crate::coordinator::{Effects, Machine, Waiter};
use crate::metadata::Image;
use crate::protocol::marker::Marker;
use crate::types::ErrorCode;

const ALARMS_PER_TURN: usize = 64;
/// Groups, their members and their topics.
const ITEMS_PER_PAGE: usize = 2048;

#[derive(Default)]
pub struct Census {
    pub groups: usize,
    pub offsets: usize,
    reached: Option<Name>,
}

pub struct Groups {
    pub(super) groups: BTreeMap<Name, Group>,
    pub(super) claims: Claims,
    /// At most one for each group. A heartbeat only moves a deadline later, and so leaves the alarm alone.
    alarms: BTreeSet<(Duration, Name)>,
    pub(super) sweep: Sweep,
    pub(super) cx: Context,
}

impl Replay for Groups {
    fn replay(&mut self, key: &[u8], value: Option<&[u8]>, written_ms: i64) -> Option<()> {
        let Some((id, record)) = decode(key, value)? else { return Some(()) };
        let group = match self.groups.get_mut(id) {
            Some(group) => group,
            None => self.groups.entry(id.into()).or_insert_with_key(|id| Group::new(id.clone())),
        };
        group.replay(record, written_ms);
        if group.is_vacant() {
            self.groups.remove(id);
        }
        Some(())
    }

    fn replay_pending(&mut self, producer_id: i64, key: &[u8], value: Option<&[u8]>) -> Option<()> {
        let (id, Record::Offset(topic, index, Some(value))) = decode(key, value)?? else { return None };
        self.add_pending(producer_id, id, topic, index, value);
        Some(())
    }

    fn replay_marker(&mut self, marker: &Marker) {
        self.end_pending(marker.producer_id, marker.outcome);
    }
}

impl Machine for Groups {
    type Request = Request;
    type Answer = Answer;
    type Job = Job;
    type Census = Census;

    fn set_time(&mut self, now: Duration, wall_ms: i64) {
        (self.cx.now, self.cx.wall_ms) = (now, wall_ms);
    }

    /// Consumer groups notice changed topics at their next heartbeat, so this visits none.
    fn set_image(&mut self, image: Image, max_batch_bytes: usize) {
        if image.last_deleted() != self.cx.image.last_deleted() {
            self.sweep.request();
        }
        (self.cx.image, self.cx.max_batch_bytes) = (image, max_batch_bytes);
        self.cx.image_version += 1;
    }

    fn resume(&mut self, census: &mut Census) -> bool {
        let (page, next) = self.page(census.reached.take());
        census.groups += page.len();
        census.offsets += page.iter().flat_map(|group| group.offsets.values()).map(BTreeMap::len).sum::<usize>();
        let with_members = page.into_iter().filter(|group| group.has_members());
        for id in with_members.map(|group| group.id.clone()).collect::<Vec<_>>() {
            self.with_group(&id, Group::resume);
        }
        self.sweep.request();
        census.reached = next;
        census.reached.is_some()
    }

    fn abandon(&mut self) {
        for group in self.groups.values_mut() {
            if let Members::Classic(group) = &mut group.members {
                group.dismiss_waiters(&mut self.cx, ErrorCode::NotCoordinator);
            }
        }
    }

    fn effects(&mut self) -> &mut Effects<Answer, Job> {
        &mut self.cx.effects
    }

    fn handle(&mut self, request: &Request, waiter: Waiter) {
        let id = request.group();
        let may_create =
            matches!(request, Request::Join { .. } | Request::ConsumerHeartbeat { .. } | Request::Commit { .. });
        let outcome = match request {
            Request::List(filter, after) => {
                let (page, next) = self.page(after.clone());
                Ok(Some(Response::Listed(describe::list(page.into_iter(), filter), next)))
            }
            Request::Positions(after) => {
                let (page, next) = self.page(after.clone());
                Ok(Some(Response::Positions(describe::positions(&page, &self.cx.image), next)))
            }
            _ if may_create && let Err(denial) = self.check_room(id) => Err(denial),
            _ => self.with_group(id, |group, cx| serve(group, cx, request, waiter)),
        };
        if let Some(answer) = outcome.transpose() {
            self.cx.answer(waiter, answer);
        }
    }

    fn next_deadline(&self) -> Option<Duration> {
        self.alarms.first().map(|(at, _)| *at).into_iter().chain(self.sweep.due).min()
    }

    fn on_timeout(&mut self) {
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
    pub fn new(config: Arc<GroupConfig>, seed: u64) -> Self {
        let cx = Context {
            config,
            image: Image::default(),
            image_version: 1,
            max_batch_bytes: 0,
            now: Duration::ZERO,
            wall_ms: 0,
            random: fastrand::Rng::with_seed(seed),
            effects: Effects::default(),
            earliest: None,
            quiet_until: Duration::ZERO,
        };
        Self { groups: BTreeMap::new(), claims: Claims::new(), alarms: BTreeSet::new(), sweep: Sweep::default(), cx }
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
            work += 1 + group.member_count() + group.offsets.values().map(BTreeMap::len).sum::<usize>();
            if work >= ITEMS_PER_PAGE {
                return (page, Some(id.clone()));
            }
        }
        (page, None)
    }

    pub(super) fn check_room(&self, id: &str) -> Result<(), Denial> {
        if self.groups.len() >= MAX_GROUPS && !self.groups.contains_key(id) {
            return Err(Denial::new(ErrorCode::PolicyViolation, "This coordinator has as many groups as it can hold."));
        }
        Ok(())
    }

    /// A group that does not exist is lent as a vacant one, and is kept only if `action` gives it something.
    pub(super) fn with_group<T>(&mut self, id: &str, action: impl FnOnce(&mut Group, &mut Context) -> T) -> T {
        let Self { groups, alarms, sweep, cx, .. } = self;
        let group = match groups.get_mut(id) {
            Some(group) => group,
            None => groups.entry(id.into()).or_insert_with_key(|id| Group::new(id.clone())),
        };
        let result = action(group, cx);
        group.settle_protocol(cx);

        let earliest = cx.earliest.take().into_iter().chain(group.alarm).min().filter(|_| !group.is_vacant());
        if earliest != group.alarm {
            if let Some(old) = std::mem::replace(&mut group.alarm, earliest) {
                alarms.remove(&(old, group.id.clone()));
            }
            alarms.extend(earliest.map(|at| (at, group.id.clone())));
        }
        if group.is_vacant() {
            groups.remove(id);
        } else {
            sweep.keep_scheduled(cx);
        }
        result
    }
}

/// `None` means that the group has taken the waiter, and will answer it.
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
