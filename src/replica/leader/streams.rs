//! What a leader sends each follower that has subscribed. Batches leave as soon as the leader's own write has begun.

use std::rc::Rc;

use super::isr::{Isr, Progress, Subscribed};
use super::snapshot;
use crate::env::Env;
use crate::replica::epochs::{Comparison, History};
use crate::replica::messages::{FRAME_BYTES, Notice, Serial, Stored, Subscription, Watermarks};
use crate::replica::{Context, Effect, StreamEffect};
use crate::storage::{Log, ReadLimit, Records, Store};
use crate::types::planted::{Fault, is_planted};
use crate::types::{LogEnd, NodeId, Offset, PartitionId};

/// A shard never gives two links the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkId(pub u64);

/// One subscription of one follower.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StreamId {
    pub link: LinkId,
    pub partition: PartitionId,
    pub serial: Serial,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct FollowerRun {
    pub node: NodeId,
    pub broker_epoch: i64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Idle,
    /// In one of its link's queues, or being read for.
    Busy,
    Throttled,
}

/// It ends with the leader epoch that it was opened in.
pub(super) struct Stream {
    id: StreamId,
    follower: FollowerRun,
    /// Given under the follower's own throttle.
    portion: Option<u32>,
    /// Otherwise it is sent only watermarks.
    wants_batches: bool,
    /// The follower has, or has been sent, all below this.
    next: Offset,
    sent_marks: Option<Watermarks>,
    state: State,
    times_throttled: u32,
}

impl Stream {
    fn is_behind(&self, staged: Offset) -> bool {
        self.wants_batches && self.next < staged
    }

    fn wake<C>(&mut self, cx: &mut Context<'_, C>) {
        if self.state == State::Idle {
            self.state = State::Busy;
            self.tell_link(StreamEffect::Ready, cx);
        }
    }

    fn unthrottle<C>(&mut self, cx: &mut Context<'_, C>) {
        self.state = State::Idle;
        self.wake(cx);
        self.tell_link(StreamEffect::Unthrottled, cx);
    }

    fn tell_link<C>(&self, effect: StreamEffect, cx: &mut Context<'_, C>) {
        cx.emit(Effect::Stream(self.id, effect));
    }
}

/// A leader's streams, with the parts of it that they may touch.
pub struct Streams<'a, E: Env> {
    pub(super) all: &'a mut Vec<Stream>,
    pub(super) isr: Option<&'a mut Isr>,
    pub store: &'a Rc<Store<E>>,
    pub log: &'a Rc<Log>,
}

impl<E: Env> Streams<'_, E> {
    /// Whether a follower's log, which ends at `end`, can be continued from this one. If not, what to tell it.
    pub(in crate::replica) fn check_prefix(&self, end: LogEnd, is_counted_on: bool) -> Result<(), Notice> {
        let log = self.log;
        // After an unclean election, the offsets before an empty follower's start may hold other records.
        let skips_records = end.epoch.is_none() && end.offset > log.start_offset() && !is_counted_on;
        match (History { epochs: &log.epochs(), end: log.next_offset() }).compare(end) {
            _ if is_planted(Fault::NoEpochTruncation) && end.offset <= log.next_offset() => Ok(()),
            _ if skips_records => Err(Notice::StartOver { at: log.start_offset() }),
            Comparison::Prefix => Ok(()),
            Comparison::Diverged(end) => Err(Notice::Diverged { end }),
            Comparison::Forgotten(at) => Err(Notice::StartOver { at }),
        }
    }

    pub(in crate::replica) fn open(
        &mut self,
        id: StreamId,
        follower: FollowerRun,
        Subscription { received, portion, .. }: Subscription,
        wants_batches: bool,
        cx: &mut Context<'_, E>,
    ) {
        let (next, state) = (received.offset, State::Idle);
        let stopped_at = (!wants_batches).then_some(next);
        let subscribed = Subscribed { broker_epoch: follower.broker_epoch, serial: id.serial, stopped_at };
        self.isr.iter_mut().for_each(|isr| isr.on_subscription(follower.node, subscribed));
        let mut stream =
            Stream { id, follower, portion, wants_batches, next, sent_marks: None, state, times_throttled: 0 };
        stream.tell_link(StreamEffect::Opened, cx);
        stream.wake(cx);
        self.all.push(stream);
    }

    pub fn close(&mut self, which: impl Fn(StreamId) -> bool, cx: &mut Context<'_, E>) {
        self.all.extract_if(.., |it| which(it.id)).for_each(|closed| closed.tell_link(StreamEffect::Closed, cx));
    }

    /// Says whether the stream is open.
    pub(in crate::replica) fn on_progress(
        &mut self,
        id: StreamId,
        Stored { start, synced }: Stored,
        held: Offset,
        cx: &Context<'_, E>,
    ) -> bool {
        let Some(&Stream { follower, next, .. }) = self.stream(id) else { return false };
        // The follower may not have heard yet that the topic is back on disk.
        let held = if self.log.acks_from_memory() { held.max(synced) } else { synced };
        let (synced, held) = (synced.min(next), held.min(next));
        let progress = Progress { broker_epoch: follower.broker_epoch, synced, held, log_start: start };
        self.isr.iter_mut().for_each(|isr| isr.on_progress(follower.node, progress, snapshot(self.log, cx)));
        true
    }

    pub(super) fn wake_those_behind(&mut self, cx: &mut Context<'_, E>) {
        let staged = self.log.staged_offset();
        for at in 0..self.all.len() {
            match &self.all[at] {
                it if !it.is_behind(staged) => {}
                it if it.state == State::Throttled && self.portion(it, cx).is_none() => self.all[at].unthrottle(cx),
                _ => self.all[at].wake(cx),
            }
        }
    }

    pub fn wake(&mut self, id: StreamId, cx: &mut Context<'_, E>) {
        self.all.iter_mut().filter(|stream| stream.id == id).for_each(|stream| stream.wake(cx));
    }

    /// The stream's turn on its link has come.
    pub fn send(&mut self, id: StreamId, cx: &mut Context<'_, E>) {
        let Some(at) = self.position(id) else { return };
        let (from, limit) = self.next_read_of(&self.all[at]);
        if from < limit.below && self.portion(&self.all[at], cx).is_some() {
            let stream = &mut self.all[at];
            (stream.state, stream.times_throttled) = (State::Throttled, stream.times_throttled.wrapping_add(1));
            stream.tell_link(StreamEffect::Throttled(stream.times_throttled), cx);
        } else if let Some(batches) = self.log.read_cached(from, limit) {
            self.on_read(id, from, batches, cx);
        } else {
            self.all[at].tell_link(StreamEffect::ReadFromDisk, cx);
        }
    }

    pub fn next_read(&self, id: StreamId) -> Option<(Offset, ReadLimit)> {
        Some(self.next_read_of(self.stream(id)?))
    }

    fn next_read_of(&self, stream: &Stream) -> (Offset, ReadLimit) {
        let limit = ReadLimit { below: self.log.staged_offset(), max_bytes: FRAME_BYTES, at_least_one: true };
        match stream.wants_batches {
            true => (stream.next.max(self.log.start_offset()), limit),
            false => (stream.next, ReadLimit { below: stream.next, ..limit }),
        }
    }

    /// Sends batches that were read at `from`, and asks for another turn if more are waiting.
    pub fn on_read(&mut self, id: StreamId, from: Offset, batches: Records, cx: &mut Context<'_, E>) {
        let Some(at) = self.position(id) else { return };
        let (marks, stream) = (self.marks(), &mut self.all[at]);
        // The start of a log may lie inside a batch, which can only be copied whole.
        let first = batches.headers().next().map_or(from, |first| first.base_offset.min(from));
        if first > stream.next {
            stream.tell_link(StreamEffect::Send(Notice::StartOver { at: first }, Records::default()), cx);
            return self.close(|other| other == id, cx);
        }
        let last = batches.headers().last();
        if stream.sent_marks.replace(marks) != Some(marks) || last.is_some() {
            stream.tell_link(StreamEffect::Send(Notice::Batches { len: batches.len() as u32, marks }, batches), cx);
        }
        stream.state = State::Idle;
        if let Some(last) = last {
            stream.next = last.next_offset();
            if stream.is_behind(self.log.staged_offset()) {
                stream.wake(cx);
            }
        }
    }

    /// Has every follower sent the watermarks that it lacks, even with no batch to carry them.
    pub fn send_marks_now(&mut self, cx: &mut Context<'_, E>) {
        let marks = Some(self.marks());
        self.all.iter_mut().filter(|stream| stream.sent_marks != marks).for_each(|stream| stream.wake(cx));
    }

    pub(super) fn send_marks_soon(&self, cx: &mut Context<'_, E>) {
        let marks = Some(self.marks());
        self.all.iter().filter(|it| it.sent_marks != marks).for_each(|it| it.tell_link(StreamEffect::ReadySoon, cx));
    }

    fn marks(&self) -> Watermarks {
        let (log_start, high_watermark) = (self.log.start_offset(), self.log.committed_offset());
        let synced = high_watermark.min(self.log.durable_offset());
        let replicated = self.isr.as_ref().map_or(synced, |isr| isr.replicated(synced));
        Watermarks { log_start, high_watermark, replicated }
    }

    fn stream(&self, id: StreamId) -> Option<&Stream> {
        self.all.iter().find(|stream| stream.id == id)
    }

    fn position(&self, id: StreamId) -> Option<usize> {
        self.all.iter().position(|stream| stream.id == id)
    }
}

/// The two throttles of replication. A follower that the high watermark waits for is never held to either.
impl<E: Env> Streams<'_, E> {
    /// Whether the leader's throttle, if there is one, covers this replica.
    pub fn is_throttled(&self, node: NodeId) -> bool {
        self.log.config().throttled_leaders.contains(self.log.id.index, node)
    }

    /// How much a stream may take at a time, if a throttle holds it.
    fn portion(&self, stream: &Stream, cx: &Context<'_, E>) -> Option<usize> {
        let own = cx.settings.leader_portion.filter(|_| self.is_throttled(cx.settings.node));
        let portion = own.into_iter().chain(stream.portion).min()?;
        let is_waited_for = self.isr.as_ref()?.waits_for(stream.follower.node, cx.cluster);
        (!is_waited_for).then_some((portion as usize).clamp(1, FRAME_BYTES))
    }

    /// As `next_read`, if a throttle still holds the stream. Also says whether the follower must first accept an offer.
    pub fn next_portion(&self, id: StreamId, cx: &Context<'_, E>) -> Option<(Offset, ReadLimit, bool)> {
        let stream = self.stream(id)?;
        let (from, limit) = self.next_read_of(stream);
        Some((from, ReadLimit { max_bytes: self.portion(stream, cx)?, ..limit }, stream.portion.is_some()))
    }

    /// Whether the wait that `StreamEffect::Throttled` gave this number still lasts.
    pub fn awaits_portion(&self, id: StreamId, wait: u32) -> bool {
        self.stream(id).is_some_and(|stream| stream.state == State::Throttled && stream.times_throttled == wait)
    }

    /// Has the stream look again, unless it has been sent its portion.
    pub fn end_wait(&mut self, id: StreamId, wait: u32, cx: &mut Context<'_, E>) {
        if let Some(at) = self.position(id).filter(|_| self.awaits_portion(id, wait)) {
            self.all[at].unthrottle(cx);
        }
    }

    /// A throttle makes a follower late, which says nothing of its disk.
    pub(super) fn excuse_throttled(&mut self, cx: &Context<'_, E>) {
        if self.isr.as_ref().is_some_and(|isr| isr.has_barred()) {
            let throttled = self.all.iter().filter(|stream| self.portion(stream, cx).is_some());
            for node in Vec::from_iter(throttled.map(|stream| stream.follower.node)) {
                self.isr.iter_mut().for_each(|isr| isr.on_throttled(node));
            }
        }
    }
}
