//! A follower's work, at random: it copies batches with gaps, is told what is committed, and is cut.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::cuts::Cut;
use super::history::LONG_GAP;
use super::node::{Node, Partitions};
use super::workload::{self, PRODUCERS};
use crate::env::{Clock, Env, Priority};
use crate::storage::{ReadLimit, StorageError, Unavailable};
use crate::types::{LeaderEpoch, Offset, PartitionId};

pub const TOPICS: [(&str, usize); 3] = [("plain", 1), ("tiny", 1), ("keyed", 1)];
/// Lets the last batches and cuts reach the disk.
pub const LAST_WAIT: Duration = Duration::from_millis(20);

pub async fn act(node: &mut Node) -> Result<(), StorageError> {
    let (sim, ids) = (node.sim.clone(), node.partitions.ids());
    // Compaction needs many batches, so most of the work goes to its topic.
    let keyed = PartitionId {
        topic: node.quorum.image().topic_named("keyed").map(|keyed| keyed.id).unwrap_or_default(),
        index: 0,
    };
    let id = if sim.below(2) == 0 && ids.contains(&keyed) { keyed } else { ids[sim.below(ids.len())] };
    let (store, log) = (node.partitions.store(id), node.partitions.log(id));
    let ledger = node.partitions.history.borrow().ledger(id);
    let name = node.quorum.image().topic(id.topic).unwrap().name.clone();
    // In or just before one of the last few batches.
    let among_last = |count: usize| match ledger.sent.iter().rev().take(1 + sim.below(count)).next_back() {
        Some(sent) => (sent.header.base_offset + (sim.below(3) as i64 - 1)).max(Offset(0)),
        None => log.next_offset(),
    };
    match sim.below(100) {
        0..10 => read_in_background(node, id, among_last(12)),
        10 => {
            node.replace_topic(&name, 1).await?;
            node.start_cleaning();
        }
        _ if ledger.cut.is_some() => sim.sleep(Duration::from_millis(3)).await,
        11..72 => {
            (0..=sim.below(3)).for_each(|_| copy_at_random(node, id, &name));
            if sim.below(2) == 0 {
                commit(node, id, log.durable_offset());
            }
        }
        72..75 => {
            if let Ok(start) = store.cleaner.raise_start(&log, among_last(12)) {
                node.partitions.history.borrow_mut().on_trim(id, start);
            }
        }
        75..87 => cut_in_background(node, id, Cut::To(among_last(5))),
        87..89 => cut_in_background(node, id, Cut::RestartAt(among_last(12) + 9 * sim.below(2) as i64)),
        _ => sim.sleep(Duration::from_millis(sim.below(40) as u64)).await,
    }
    if sim.below(3) > 0 {
        sim.latency().await;
    }
    node.partitions.ids().into_iter().for_each(|id| _ = node.partitions.start_offset(id));
    Ok(())
}

fn copy_at_random(node: &Node, id: PartitionId, topic: &str) {
    let sim = &node.sim;
    let len = if sim.below(6) == 0 { 3200 } else { 100 + sim.below(900) };
    let batch = if topic == "keyed" { workload::keyed_records(sim, len) } else { workload::records(sim, len) };
    let gap = match sim.below(40) {
        0 => LONG_GAP + 1,
        1..8 => 1 + sim.below(300) as i64,
        _ => 0,
    };
    let epoch = node.partitions.log(id).last_epoch().map_or(0, |last| last.0) + i32::from(sim.below(4) == 0);
    copy(node, id, &workload::sequenced(node, id, batch), gap, LeaderEpoch(epoch));
}

/// Gives the offset after the batch.
pub fn copy(node: &Node, id: PartitionId, batch: &Bytes, gap: i64, epoch: LeaderEpoch) -> Offset {
    let (partitions, log) = (&node.partitions, node.partitions.log(id));
    let is_copied = log.is_writable() && {
        let base = partitions.history.borrow().ledger(id).next_offset() + gap;
        let sent = partitions.history.borrow_mut().on_sent(id, batch, base, epoch);
        partitions.store(id).append_copy(&log, sent.bytes.clone(), sent.header, node.sim.wall_ms()).is_ok()
    };
    partitions.errors.update(|count| count + usize::from(!is_copied));
    log.next_offset()
}

/// Every replica has all below `offset`.
pub fn commit(node: &Node, id: PartitionId, offset: Offset) {
    let (store, log) = (node.partitions.store(id), node.partitions.log(id));
    node.partitions.history.borrow_mut().on_committed(id, offset);
    store.commit_to(&log, offset);
    store.note_replicated(&log, offset);
}

/// The checker knows of the cut from this call on.
pub fn cut(
    partitions: &Rc<Partitions>,
    id: PartitionId,
    cut: Cut,
) -> impl Future<Output = Result<(), Unavailable>> + use<> {
    let (partitions, store, log) = (partitions.clone(), partitions.store(id), partitions.log(id));
    partitions.history.borrow_mut().on_cutting(id, cut);
    async move {
        match cut {
            Cut::To(to) => store.truncator.truncate(&log, to).await?,
            Cut::RestartAt(start) => store.truncator.restart_at(&log, start).await?,
        }
        let is_needless = matches!(cut, Cut::To(to) if to >= partitions.history.borrow().ledger(id).next_offset());
        assert!(is_needless || log.durable_offset() == log.next_offset(), "{id:?} is not durable after {cut:?}");
        partitions.history.borrow_mut().on_cut(id, log.start_offset(), log.next_offset());
        Ok(())
    }
}

/// A stop or a deletion may fail it.
fn cut_in_background(node: &Node, id: PartitionId, how: Cut) {
    let cutting = cut(&node.partitions, id, how);
    node.sim.spawn(Priority::Data, async move { _ = cutting.await });
}

/// Reads as a leader does for its followers, batches that are not yet durable included.
fn read_in_background(node: &Node, id: PartitionId, from: Offset) {
    let (partitions, max_bytes) = (node.partitions.clone(), node.sim.below(20_000));
    node.sim.spawn(Priority::Data, async move {
        let is_settled = || partitions.history.borrow().ledger(id).cut.is_none();
        let exists = || partitions.ids().contains(&id) && from >= partitions.log(id).start_offset();
        let limit = ReadLimit { below: Offset(i64::MAX), max_bytes, at_least_one: true };
        if exists() && partitions.read(id, from, limit).await.is_err() && exists() && is_settled() {
            partitions.errors.update(|count| count + 1);
        }
    });
}

/// The epochs and the producers of a log must be those of the batches that it holds.
pub fn check_state(node: &Node, id: PartitionId) {
    let (log, ledger) = (node.partitions.log(id), node.partitions.history.borrow().ledger(id));
    let held = ledger.since(log.start_offset());
    for header in held.iter().map(|sent| sent.header) {
        assert_eq!(log.epoch_at(header.base_offset), Some(header.leader_epoch), "{id:?} at {}", header.base_offset);
    }
    let has_last_epoch = held.last().is_none_or(|last| log.last_epoch() == Some(last.header.leader_epoch));
    assert!(has_last_epoch, "{id:?} remembers an epoch that it has no batch of");
    for producer in 0..PRODUCERS as i64 {
        let known = log.producers().get(producer).and_then(|known| known.recent.last().copied());
        assert!(known.is_none_or(|last| last.base_offset < log.next_offset()), "{id:?} remembers a batch that is gone");
        if let Some(last) = ledger.recent_of(producer).first() {
            assert_eq!(known.map(|known| known.base_offset), Some(last.header.base_offset), "{id:?}");
        }
    }
}
