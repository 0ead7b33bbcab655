//! What a leader knows of its followers during one leader epoch: how far the high watermark may go, and who should
//! be in the ISR. Only the controller changes the ISR; this proposes.

mod latency;
#[cfg(test)]
mod tests;

use std::time::Duration;

use self::latency::SyncLatency;
use crate::metadata::{Image, Partition};
use crate::replica::messages::Serial;
use crate::types::{NodeId, Offset};

/// A follower keeps up if it needs no more than this part of the allowed lag to sync what the leader had.
const KEEPING_UP_DIVISOR: u32 = 8;

/// What a decision may look at, apart from the followers.
#[derive(Clone, Copy)]
pub struct Snapshot<'a> {
    pub now: Duration,
    pub log_start: Offset,
    pub log_end: Offset,
    /// As far as the leader holds its own log.
    pub synced: Offset,
    pub high_watermark: Offset,
    pub cluster: &'a Image,
}

/// From a follower whose log is known to be a prefix of the leader's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    pub broker_epoch: i64,
    pub synced: Offset,
    /// Past `synced` only if both ends acknowledge from memory.
    pub held: Offset,
    pub log_start: Offset,
}

/// A follower's subscription, once its log is known to be a prefix of the leader's.
#[derive(Clone, Copy)]
pub struct Subscribed {
    pub broker_epoch: i64,
    pub serial: Serial,
    /// Where its log ends, if it takes no batches.
    pub stopped_at: Option<Offset>,
}

/// The followers of an ISR. One that is added comes with the run whose progress earned it that (KIP-903).
pub type Followers = Vec<(NodeId, Option<i64>)>;

#[derive(Clone, Copy)]
struct Lag {
    /// The leader's log end at the time `marked`. Reaching it counts as having caught up at that time.
    target: Offset,
    marked: Duration,
    caught_up: Duration,
}

impl Lag {
    fn from(target: Offset, now: Duration) -> Self {
        Self { target, marked: now, caught_up: now }
    }
}

#[derive(Default)]
struct Follower {
    node: NodeId,
    is_member: bool,
    /// It is in the ISR or the eligible set, and so holds all that is committed.
    is_counted_on: bool,
    is_electable: bool,
    subscribed: Option<Subscribed>,
    /// The controller may add it at any moment, so it must have all that is committed from now on.
    is_proposed: bool,
    keeps_up: bool,
    progress: Option<Progress>,
    /// `None` while it has everything, so an idle partition needs no timer.
    lag: Option<Lag>,
    /// Kept only if slow followers are left out.
    latency: Option<Box<SyncLatency>>,
    /// It has been left out for being slow, and the ISR can do without it.
    is_barred: bool,
}

impl Follower {
    fn synced(&self) -> Offset {
        self.progress.map_or(Offset(0), |progress| progress.synced)
    }

    /// One that joins must have synced what is committed, which may have been acknowledged from disk.
    fn reached(&self) -> Offset {
        self.progress.map_or(Offset(0), |progress| if self.is_member { progress.held } else { progress.synced })
    }

    fn is_waited_for(&self, cluster: &Image) -> bool {
        self.is_member || self.is_proposed || self.candidacy(cluster).is_some()
    }

    /// Its broker epoch, if it keeps up and the controller would take it (KIP-841).
    fn candidacy(&self, cluster: &Image) -> Option<i64> {
        let takes_batches = self.subscribed.is_none_or(|subscribed| subscribed.stopped_at.is_none());
        let epoch = self.progress.filter(|_| self.keeps_up && !self.is_barred && takes_batches)?.broker_epoch;
        (cluster.active_epoch(self.node) == Some(epoch)).then_some(epoch)
    }

    fn stopped_at(&self, cluster: &Image) -> Option<Offset> {
        self.subscribed.filter(|it| cluster.active_epoch(self.node) == Some(it.broker_epoch))?.stopped_at
    }
}

#[derive(Default)]
pub struct Isr {
    leader: NodeId,
    epoch_start: Offset,
    max_lag: Duration,
    slow_sync: Option<Duration>,
    min_size: usize,
    followers: Vec<Follower>,
    partition_epoch: i32,
    is_short: bool,
    /// One change at a time. Only a new partition epoch ends the wait.
    is_proposing: bool,
}

impl Isr {
    /// `update` must follow.
    pub fn new(leader: NodeId, epoch_start: Offset, max_lag: Duration, slow_sync: Option<Duration>) -> Self {
        Self { leader, epoch_start, max_lag, slow_sync, partition_epoch: -1, is_short: true, ..Self::default() }
    }

    pub fn update(&mut self, partition: &Partition, min_size: usize, at: Snapshot<'_>) {
        self.min_size = min_size.min(partition.replication_factor());
        // Eligible replicas may be elected, and get nothing more. So nothing more may be committed (KIP-966).
        self.is_short = partition.isr.len() < self.min_size || partition.awaits_replicas();
        if partition.epoch == self.partition_epoch {
            return;
        }
        (self.partition_epoch, self.is_proposing) = (partition.epoch, false);
        self.followers.retain(|follower| partition.replicas.contains(&follower.node));
        for &node in partition.replicas.iter().filter(|&&node| node != self.leader) {
            let (is_member, lag) = (partition.isr.contains(&node), Some(Lag::from(at.log_end, at.now)));
            let Some(known) = self.followers.iter_mut().find(|follower| follower.node == node) else {
                self.followers.push(Follower {
                    node,
                    is_member,
                    is_counted_on: partition.counts_on(node),
                    is_electable: partition.may_elect(node),
                    lag,
                    latency: self.slow_sync.map(|_| Box::default()),
                    ..Follower::default()
                });
                continue;
            };
            if is_member != known.is_member && known.lag.is_some() {
                (known.lag, known.keeps_up) = (lag, false);
            }
            if is_member && !known.is_member {
                known.latency.iter_mut().for_each(|latency| latency.on_joining());
            }
            (known.is_member, known.is_proposed) = (is_member, false);
            (known.is_counted_on, known.is_electable) = (partition.counts_on(node), partition.may_elect(node));
        }
    }

    /// Whether the ISR is too small for anything new to be committed.
    pub fn is_short(&self) -> bool {
        self.is_short
    }

    pub fn partition_epoch(&self) -> i32 {
        self.partition_epoch
    }

    pub fn on_append(&mut self, log_end: Offset, now: impl Fn() -> Duration) {
        for follower in &mut self.followers {
            follower.lag.get_or_insert_with(|| Lag::from(log_end, now()));
        }
    }

    pub fn on_subscription(&mut self, node: NodeId, new: Subscribed) {
        let Some(follower) = self.followers.iter_mut().find(|follower| follower.node == node) else { return };
        // It may come late, over a link that has been replaced. Serials wrap around.
        let is_newer = |known: Subscribed| {
            (new.broker_epoch, new.serial.0.wrapping_sub(known.serial.0).cast_signed()) > (known.broker_epoch, 0)
        };
        if follower.subscribed.is_none_or(is_newer) {
            follower.subscribed = Some(new);
        }
    }

    pub fn on_progress(&mut self, node: NodeId, mut progress: Progress, at: Snapshot<'_>) {
        let Some(follower) = self.followers.iter_mut().find(|follower| follower.node == node) else { return };
        match follower.progress {
            Some(known) if known.broker_epoch > progress.broker_epoch => return,
            // A report may come late, over a link that has been replaced.
            Some(known) if known.broker_epoch == progress.broker_epoch => {
                progress.synced = progress.synced.max(known.synced);
                progress.held = progress.held.max(known.held);
                progress.log_start = progress.log_start.max(known.log_start);
            }
            _ => follower.keeps_up = false,
        }
        follower.progress = Some(progress);
        let reached = follower.reached();
        match follower.lag {
            _ if reached >= at.log_end => (follower.lag, follower.keeps_up) = (None, true),
            Some(lag) if reached >= lag.target => {
                follower.lag = Some(Lag { caught_up: lag.marked.max(lag.caught_up), ..Lag::from(at.log_end, at.now) });
                follower.keeps_up = at.now.saturating_sub(lag.marked) <= self.max_lag / KEEPING_UP_DIVISOR;
            }
            Some(_) => {}
            None => follower.lag = Some(Lag::from(at.log_end, at.now)),
        }
    }

    /// How far records are committed, given how far the leader has synced. It also waits for a follower that keeps up
    /// and is about to join, which under steady load would otherwise never reach it.
    pub fn committed(&self, synced: Offset, cluster: &Image) -> Offset {
        let counts = |follower: &&Follower| follower.is_waited_for(cluster);
        if self.is_short {
            self.committed_without_full_disks(synced, cluster).unwrap_or(Offset(0))
        } else {
            self.followers.iter().filter(counts).map(Follower::reached).fold(synced, Ord::min)
        }
    }

    /// Replicas that have left the ISR because they take no batches still report. What they and the ISR all hold is
    /// on enough disks and on every possible next leader. A new leader would otherwise hide acknowledged records.
    fn committed_without_full_disks(&self, synced: Offset, cluster: &Image) -> Option<Offset> {
        let electable = self.followers.iter().filter(|follower| follower.is_electable);
        let all_report = electable.clone().all(|follower| follower.is_member || follower.stopped_at(cluster).is_some());
        let holders = self.followers.iter().filter(|follower| follower.is_electable || follower.is_waited_for(cluster));
        (all_report && 1 + electable.count() >= self.min_size)
            .then(|| holders.map(Follower::reached).fold(synced, Ord::min))
    }

    /// No earlier leader can have shown a high watermark above this.
    pub fn earlier_commit_bound(&self, cluster: &Image) -> Offset {
        let whole = self.followers.iter().filter(|follower| follower.is_counted_on);
        whole.filter_map(|follower| follower.stopped_at(cluster)).fold(self.epoch_start, Ord::min)
    }

    pub fn waits_for(&self, node: NodeId, cluster: &Image) -> bool {
        self.followers.iter().any(|follower| follower.node == node && follower.is_waited_for(cluster))
    }

    /// How far every replica has synced, in the ISR or not.
    pub fn replicated(&self, high_watermark: Offset) -> Offset {
        self.followers.iter().map(Follower::synced).fold(high_watermark, Ord::min)
    }

    /// The followers in the ISR, with what they have reported.
    pub fn members(&self) -> impl Iterator<Item = (NodeId, Option<Progress>)> {
        self.followers.iter().filter(|follower| follower.is_member).map(|follower| (follower.node, follower.progress))
    }

    /// Whether every follower that may be elected, now or at any moment, has stored this start.
    pub fn all_start_at(&self, start: Offset) -> bool {
        let mut counted = self.followers.iter().filter(|follower| follower.is_electable || follower.is_proposed);
        counted.all(|follower| follower.progress.is_some_and(|progress| progress.log_start >= start))
    }

    /// Gives a change to send to the controller, if one is due.
    pub fn review(&mut self, at: Snapshot<'_>) -> Option<Followers> {
        self.observe(at);
        let (max_lag, needed) = (self.max_lag, at.high_watermark.max(self.epoch_start));
        let is_recent = |f: &Follower| f.lag.is_none_or(|lag| at.now.saturating_sub(lag.caught_up) <= max_lag);
        let slowest = self.slowest_to_spare(is_recent);
        let stays = |f: &Follower| is_recent(f) && Some(f.node) != slowest;
        // With an earlier start it would bring deleted records back, were it elected.
        let has_caught_up =
            |f: &Follower| f.progress.is_some_and(|it| it.synced >= needed && it.log_start >= at.log_start);
        let entry = |f: &Follower| match f.is_member {
            true => stays(f).then_some((f.node, None)),
            false => f.candidacy(at.cluster).filter(|_| has_caught_up(f)).map(|epoch| (f.node, Some(epoch))),
        };
        for follower in &mut self.followers {
            let is_slow = |lag: Lag| at.now.saturating_sub(lag.marked) > max_lag / KEEPING_UP_DIVISOR;
            follower.keeps_up &= !follower.lag.is_some_and(is_slow);
        }
        if self.is_proposing || self.followers.iter().all(|follower| entry(follower).is_some() == follower.is_member) {
            return None;
        }
        self.is_proposing = true;
        let left_out = self.followers.iter_mut().filter(|follower| Some(follower.node) == slowest);
        left_out.flat_map(|follower| &mut follower.latency).for_each(|latency| latency.bar(at.now));
        self.followers.iter_mut().for_each(|follower| follower.is_proposed = entry(follower).is_some());
        Some(self.followers.iter().filter_map(entry).collect())
    }

    pub fn has_barred(&self) -> bool {
        self.followers.iter().any(|follower| follower.is_barred)
    }

    /// A throttle makes it late, which must not keep it out for good.
    pub fn on_throttled(&mut self, node: NodeId) {
        let follower = self.followers.iter_mut().find(|follower| follower.node == node);
        follower.into_iter().flat_map(|follower| &mut follower.latency).for_each(|latency| latency.discard());
    }

    fn observe(&mut self, at: Snapshot<'_>) {
        for follower in &mut self.followers {
            let Some(synced) = follower.progress.map(|_| follower.reached()) else { continue };
            // It cannot be sent what the leader's own disk has not begun to write.
            if let Some(lag) = follower.lag.as_mut().filter(|_| synced >= at.synced) {
                lag.caught_up = at.now;
            }
            if let (Some(latency), Some(limit)) = (&mut follower.latency, self.slow_sync) {
                latency.observe(at.now, at.synced, synced, limit);
                follower.is_barred = latency.is_barred() && !self.is_short;
            }
        }
    }

    fn slowest_to_spare(&self, stays: impl Fn(&Follower) -> bool) -> Option<NodeId> {
        self.slow_sync?;
        let staying = self.followers.iter().filter(|follower| follower.is_member && stays(follower));
        let slow = staying.clone().filter_map(|follower| Some((follower.latency.as_ref()?.slowness()?, follower.node)));
        // The leader takes the place of the one that goes.
        slow.max().filter(|_| staying.count() >= self.min_size).map(|(_, node)| node)
    }

    /// What to send after a refusal. An earlier copy of the refused proposal may still be on its way and be accepted,
    /// so it counts until this one, which changes nothing but the partition epoch, has made it stale.
    pub fn withdrawal(&self) -> Followers {
        self.members().map(|(node, _)| (node, None)).collect()
    }

    /// Whether the mere passing of time can call for a change.
    pub fn needs_timer(&self) -> bool {
        let is_behind = |follower: &Follower| follower.lag.is_some() && (follower.is_member || follower.keeps_up);
        self.followers.iter().any(|follower| follower.is_barred || is_behind(follower))
    }
}
