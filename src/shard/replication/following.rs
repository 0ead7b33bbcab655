//! A replica while it follows: what it tells its leader, and what it does with each notice.

use std::io;
use std::rc::Rc;

use bytes::Bytes;

use super::disputes::Cut;
use super::roles::Mend;
use super::upstream::Upstream;
use crate::env::{Env, Priority};
use crate::replica::epochs::History;
use crate::replica::follower::{self, CopyError};
use crate::replica::stream::{Marks, Message, Notice, Report, Serial, Stored, Subscription};
use crate::shard::Shard;
use crate::shard::partitions::{Partition, Role};
use crate::storage::{Log, Store};
use crate::types::{LeaderEpoch, Level, LogEnd, NodeId, Offset, PartitionId, ShardId};

pub struct Following {
    pub(super) epoch: LeaderEpoch,
    upstream: Rc<Upstream>,
    /// `None` until it has subscribed over the present link.
    pub(super) serial: Option<Serial>,
    portion: Option<u32>,
    wants_batches: bool,
    /// With the held offset.
    told: (Stored, Offset),
    /// They come only once the leader has found this log to be a prefix of its own.
    marks: Marks,
    /// What the leader has asked for, and this follower has objected to.
    pub(super) disputed: Option<Cut>,
    is_due: bool,
    is_trimming: bool,
}

impl Following {
    pub(super) fn end(self, id: PartitionId) {
        self.upstream.leave(id, self.serial);
    }

    pub(super) fn subscribe_again(&mut self, id: PartitionId) {
        (self.serial, self.is_due) = (None, true);
        self.upstream.queue(id);
    }
}

fn stored(log: &Log) -> Stored {
    Stored { start: log.start_offset(), synced: log.durable_offset() }
}

impl<E: Env> Shard<E> {
    /// `shard` is a guess, which the leader corrects.
    pub(super) fn follow(self: &Rc<Self>, partition: &Partition<E>, leader: NodeId, shard: ShardId) -> Following {
        Following {
            epoch: partition.state.leader_epoch,
            upstream: self.join_upstream(leader, shard, partition.log.id),
            serial: None,
            portion: self.portion_wanted(partition),
            wants_batches: self.wants_batches(&partition.log),
            told: Default::default(),
            marks: Marks::default(),
            disputed: None,
            is_due: true,
            is_trimming: false,
        }
    }

    /// One whose disk is full goes on hearing of its leader's start, so that it can free room. That needs level 4.
    pub(super) fn wants_batches(&self, log: &Log) -> bool {
        log.takes_batches() || !log.is_writable() || self.cluster().level < Level::Four
    }

    /// A subscription says whether the follower takes batches and how it is throttled, so a change takes a new one.
    pub(super) fn review_subscription(&self, partition: &mut Partition<E>) {
        let (id, wanted) = (partition.log.id, (self.portion_wanted(partition), self.wants_batches(&partition.log)));
        if let Some(following) = partition.following().filter(|it| (it.portion, it.wants_batches) != wanted) {
            (following.portion, following.wants_batches) = wanted;
            following.subscribe_again(id);
        }
    }

    pub(super) fn with_follower<T>(
        &self,
        upstream: &Rc<Upstream>,
        id: PartitionId,
        action: impl FnOnce(&mut Following, &Rc<Log>) -> T,
    ) -> Option<T> {
        self.with_partition(id, |partition| match &mut partition.role {
            Role::Following(following) if Rc::ptr_eq(&following.upstream, upstream) => {
                Some(action(following, &partition.log))
            }
            _ => None,
        })?
    }

    pub(super) fn next_report(&self, upstream: &Rc<Upstream>, id: PartitionId) -> Option<Message<Report>> {
        self.with_follower(upstream, id, |following, log| {
            let (stored, held) = (stored(log), log.held_offset());
            (following.is_due, following.told) = (false, (stored, held));
            if let Some(serial) = following.serial {
                let body =
                    if held > stored.synced { Report::Holds { stored, held } } else { Report::Progress { stored } };
                return Message { id, serial, body };
            }
            let made = &self.replication.subscriptions_made;
            let serial = *following.serial.insert(Serial(made.replace(made.get().wrapping_add(1))));
            let (leader_epoch, portion) = (following.epoch, following.portion);
            let subscription = Subscription { leader_epoch, received: follower::log_end(log), stored, portion };
            let body = match following.wants_batches {
                true => Report::Subscribe { subscription },
                false => Report::SubscribeToMarks { subscription },
            };
            Message { id, serial, body }
        })
    }

    pub(in crate::shard) fn advance_follower(
        self: &Rc<Self>,
        following: &mut Following,
        store: &Rc<Store<E>>,
        log: &Rc<Log>,
    ) {
        let marks = following.marks;
        store.commit_to(log, marks.high_watermark.min(log.held_offset()));
        store.note_replicated(log, marks.replicated.min(log.committed_offset()));
        if following.told != (stored(log), log.held_offset()) && !std::mem::replace(&mut following.is_due, true) {
            following.upstream.queue(log.id);
        }
        let start = marks.log_start.min(log.committed_offset());
        if start > log.start_offset() && !following.is_trimming && store.cleaner.raise_start(log, start).is_ok() {
            following.is_trimming = true;
            let (shard, store, id) = (self.clone(), store.clone(), log.id);
            self.env.spawn(Priority::Background, async move {
                if store.checkpoint_now().await.is_ok() {
                    shard
                        .advance(id, |partition| partition.following().into_iter().for_each(|f| f.is_trimming = false));
                }
            });
        }
    }

    /// An error ends the link.
    pub(super) fn take_notice(
        self: &Rc<Self>,
        upstream: &Rc<Upstream>,
        Message { id, serial, body }: Message<Notice>,
        batches: Bytes,
    ) -> io::Result<()> {
        let current =
            self.with_follower(upstream, id, |f, log| (f.serial == Some(serial)).then(|| (f.epoch, log.clone())));
        let Some((epoch, log)) = current.flatten().filter(|_| !self.closing.get()) else { return Ok(()) };
        match body {
            Notice::Batches { marks, len } => {
                let mut copied = Ok(());
                self.advance(id, |partition| {
                    copied = follower::copy(
                        &partition.store,
                        &log,
                        epoch,
                        batches,
                        marks.high_watermark,
                        self.env.wall_ms(),
                    );
                    match (partition.following(), copied) {
                        (Some(following), Ok(())) => following.marks = marks,
                        // Later batches would pass for ones after a gap, if the log took them again by then.
                        (Some(following), Err(CopyError::Unavailable)) => following.subscribe_again(id),
                        _ => {}
                    }
                });
                match copied {
                    Ok(()) if len > 0 => self.replication.note_copied(log, len as usize),
                    Ok(()) => {}
                    Err(CopyError::Unavailable) => self.take_role(id),
                    Err(CopyError::Overlap(base)) => self.mend(id, Mend::Truncate(base)),
                    Err(fault) => {
                        return Err(io::Error::new(
                            io::ErrorKind::InvalidData,
                            format!("{}: {fault}", self.name_of(id)),
                        ));
                    }
                }
            }
            Notice::Offer { len } => upstream.note_offer(Message { id, serial, body: len })?,
            Notice::Diverged { end } => {
                let shared = History { epochs: &log.epochs(), end: log.next_offset() }.shared_with(end);
                let cut = shared.offset;
                // A compacted leader's epochs can seem to start early. The cut could take a tombstone and leave its key.
                let is_counted_on = self.with_partition(id, |partition| partition.state.may_elect(self.config.node_id));
                let starts_over = cut < log.committed_offset() && log.is_compacted() && is_counted_on == Some(false);
                let mend = if starts_over { Mend::StartOver(Offset(0)) } else { Mend::Truncate(cut) };
                self.mend_or_object((upstream, serial), &log, Cut { shared, mend });
            }
            Notice::StartOver { at } => {
                let cut = Cut { shared: LogEnd { epoch: None, offset: at }, mend: Mend::StartOver(at) };
                self.mend_or_object((upstream, serial), &log, cut);
            }
            Notice::Overruled {} => {
                let disputed = self.with_follower(upstream, id, |following, _| following.disputed.take());
                disputed.flatten().into_iter().for_each(|cut| self.cut(&log, cut));
            }
            Notice::Elsewhere { shard } => {
                upstream.leave(id, None);
                self.with_partition(id, |partition| {
                    partition.role = Role::Following(self.follow(partition, upstream.leader, shard));
                });
            }
        }
        Ok(())
    }
}
