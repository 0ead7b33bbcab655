//! What one process does between its start and its end: check all that it recovered, then work at random.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::copying;
use super::executor::Sim;
use super::history::History;
use super::node::{Node, Setup};
use crate::env::{Clock, Env, Priority};
use crate::metadata::Record;
use crate::protocol::testing::{BatchBuilder, CODECS};
use crate::storage::{ReadLimit, StorageError};
use crate::types::{Offset, PartitionId};

const TOPICS: [(&str, usize); 3] = [("plain", 2), ("long", 1), ("tiny", 1)];
const CLEANED_TOPICS: [(&str, usize); 2] = [("keyed", 1), ("aging", 1)];
const KEYS: usize = 12;
pub const PRODUCERS: usize = 2;

/// All but the directories may change from one start to the next.
pub fn random_setup(sim: &Sim, dirs: usize, cleans: bool) -> Setup {
    let mut setup = Setup::small(dirs, 1 + sim.below(2) as u16);
    setup.shards_follow_ids = true;
    setup.tuning.journal_bytes = [32 << 10, 32 << 10, 64 << 10][sim.below(3)];
    setup.tuning.checkpoint_bytes = [30_000, 1 << 20][sim.below(2)];
    setup.tuning.checkpoint_interval = Duration::from_millis([10, 30_000, 30_000][sim.below(3)]);
    setup.tuning.buffer_limit_bytes = [30_000, usize::MAX, usize::MAX][sim.below(3)];
    if cleans {
        setup.cleans = true;
        setup.tuning.cleaner.map_bytes = [0, 120, 1 << 20][sim.below(3)];
        setup.tuning.swap_bytes = [1000, 1 << 20][sim.below(2)];
    }
    setup
}

/// Gives the number of requests that failed. The checker panics on all else.
pub async fn live(
    sim: &Sim,
    setup: &Setup,
    history: &Rc<RefCell<History>>,
    actions: usize,
) -> Result<usize, StorageError> {
    let mut node = Node::start(sim, setup, history).await?;
    verify(&node).await;
    if actions > 0 && node.partitions.ids().is_empty() {
        let own = if setup.cleans { &CLEANED_TOPICS[..] } else { &TOPICS };
        for &(name, count) in if setup.follows { &copying::TOPICS } else { own } {
            node.replace_topic(name, count).await?;
        }
    }
    if actions > 0 {
        node.start_cleaning();
    }
    for _ in 0..actions {
        match (setup.follows, setup.cleans) {
            (true, _) => copying::act(&mut node).await?,
            (false, true) => act_on_cleaned(&mut node).await?,
            (false, false) => act(&mut node).await?,
        }
    }
    // A stop does not wait for answers, so it is tried with produces in flight.
    if actions > 0 && sim.below(2) == 0 {
        node.stop().await?;
    }
    node.settle().await;
    if setup.follows && actions > 0 {
        sim.sleep(copying::LAST_WAIT).await;
    }
    assert_none_lost(&node);
    Ok(node.partitions.errors.get())
}

pub async fn verify(node: &Node) {
    assert_none_lost(node);
    assert_no_leftovers(node);
    assert_no_stray_segments(node);
    for id in node.partitions.ids() {
        if node.partitions.read_all(id).await.is_err() {
            node.partitions.errors.update(|count| count + 1);
        }
        let ledger = node.partitions.history.borrow().ledger(id);
        copying::check_state(node, id);
        for original in (0..PRODUCERS).flat_map(|producer| ledger.recent_of(producer as i64)) {
            node.retry(id, &original);
        }
        assert_eq!(node.partitions.log(id).next_offset(), ledger.next_offset(), "{id:?} appended a retry");
    }
}

fn assert_none_lost(node: &Node) {
    for id in node.partitions.ids() {
        assert!(!node.partitions.log(id).is_lost(), "{id:?} is marked lost");
    }
}

/// The records of a deleted topic must not linger, under any name.
fn assert_no_leftovers(node: &Node) {
    let drive = node.sim.device().drive.borrow();
    let is_wanted =
        |name: &str| name.rsplit_once('-').is_some_and(|(topic, _)| node.quorum.image().topic_named(topic).is_some());
    for root in &node.setup.roots {
        for dir in drive.list(root).unwrap().iter().filter(|entry| entry.is_dir && !is_wanted(&entry.name)) {
            let files = drive.list(&root.join(&dir.name)).unwrap();
            assert!(!files.iter().any(|file| file.name.ends_with(".log") && file.len > 0), "{} is left over", dir.name);
        }
    }
}

/// Recovery leaves no draft, and no segment that lies wholly below its log's start.
fn assert_no_stray_segments(node: &Node) {
    let drive = node.sim.device().drive.borrow();
    for (id, root) in
        node.partitions.ids().into_iter().flat_map(|id| node.setup.roots.iter().map(move |root| (id, root)))
    {
        let dir = root.join(format!("{}-{}", node.quorum.image().topic(id.topic).unwrap().name, id.index));
        let files = drive.list(&dir).unwrap_or_default();
        assert!(!files.iter().any(|file| file.name.ends_with(".cleaned")), "{dir:?} has a draft");
        let bases = files.iter().filter_map(|file| file.name.strip_suffix(".log")?.parse().ok()).map(Offset);
        let start = node.partitions.log(id).start_offset();
        assert!(bases.filter(|&base| base <= start).count() <= 1, "{dir:?} has a segment below {start}");
    }
}

async fn act_on_cleaned(node: &mut Node) -> Result<(), StorageError> {
    let (sim, ids) = (node.sim.clone(), node.partitions.ids());
    let id = ids[sim.below(ids.len())];
    let (name, log) = (node.quorum.image().topic(id.topic).unwrap().name.clone(), node.partitions.log(id));
    let len = if sim.below(8) == 0 { 3200 } else { 100 + sim.below(900) };
    match sim.below(100) {
        0..50 if &*name == "keyed" => node.produce(id, sequenced(node, id, keyed_records(&sim, len))),
        0..40 => produce(node, id, len),
        // A record that only size or a trim can take.
        40..43 => node.produce(id, records(&sim, len).record(None, b"new", sim.wall_ms()).build()),
        43..75 => read_in_background(node, id),
        75..78 => {
            let (partitions, start) =
                (node.partitions.clone(), Offset(sim.below(log.durable_offset().0 as usize + 1) as i64));
            sim.spawn(Priority::Data, async move {
                if partitions.ids().contains(&id) {
                    let _ = partitions.trim(id, start).await;
                }
            });
        }
        78 => {
            node.replace_topic(&name, 1).await?;
            node.start_cleaning();
        }
        _ => sim.sleep(Duration::from_millis(sim.below(40) as u64)).await,
    }
    sim.latency().await;
    node.partitions.ids().into_iter().for_each(|id| _ = node.partitions.start_offset(id));
    Ok(())
}

/// Records of a few keys, with some tombstones, in any codec.
pub fn keyed_records(sim: &Sim, len: usize) -> BatchBuilder {
    let (count, mut rng) = (1 + sim.below(5), fastrand::Rng::with_seed(sim.random()));
    let batch = BatchBuilder::new().compression(CODECS[sim.below(2) * sim.below(CODECS.len())]);
    (0..count).fold(batch, |batch, _| {
        let (key, mut value) = ([sim.below(KEYS) as u8], vec![0; len / count]);
        rng.fill(&mut value);
        let time = sim.wall_ms() - sim.below(50) as i64;
        batch.full_record(Some(&key), (sim.below(5) > 0).then_some(&value), time, &[("name", Some(&key))])
    })
}

async fn act(node: &mut Node) -> Result<(), StorageError> {
    let (sim, ids) = (node.sim.clone(), node.partitions.ids());
    let id = ids[sim.below(ids.len())];
    match sim.below(100) {
        0..58 => (0..=sim.below(3)).for_each(|_| produce(node, id, 20 + sim.below(900))),
        58..72 => produce(node, id, 3000 + sim.below(4000)),
        72..77 => {
            let recent = node.partitions.history.borrow().ledger(id).recent_of(sim.below(PRODUCERS) as i64);
            recent.get(sim.below(5)).iter().for_each(|original| node.retry(id, original));
        }
        77..89 => read_in_background(node, id),
        89..92 => {
            let (name, count) = TOPICS[sim.below(TOPICS.len())];
            let is_for_good =
                name != TOPICS[0].0 && node.quorum.image().topic_named(name).is_some() && sim.below(4) == 0;
            node.replace_topic(name, if is_for_good { 0 } else { count }).await?;
        }
        92..95 => {
            // Up to two blocks, so that the write can tear.
            let next = node.quorum.image().next_producer_id + 1;
            node.commit(vec![Record::ProducerIdsTaken { next }; 1 + sim.below(600)]).await?;
        }
        95..98 => node.settle().await,
        _ => sim.sleep(Duration::from_millis(5)).await,
    }
    if sim.below(3) > 0 {
        sim.latency().await;
    }
    Ok(())
}

/// Records of about `len` bytes in all, that no other batch has.
pub fn records(sim: &Sim, len: usize) -> BatchBuilder {
    let count = 1 + sim.below(3);
    (0..count).fold(BatchBuilder::new(), |batch, _| {
        let value = sim.random().to_be_bytes().repeat(len / count / 8 + 1);
        batch.record(None, &value[sim.below(8)..], 1000 + sim.below(1000) as i64)
    })
}

fn produce(node: &Node, id: PartitionId, len: usize) {
    node.produce(id, sequenced(node, id, records(&node.sim, len)));
}

pub fn sequenced(node: &Node, id: PartitionId, batch: BatchBuilder) -> Bytes {
    let producer = node.sim.below(2 * PRODUCERS);
    if producer >= PRODUCERS {
        return batch.build();
    }
    let ledger = node.partitions.history.borrow().ledger(id);
    let last = ledger.sent.iter().rfind(|sent| sent.header.producer_id == producer as i64);
    batch.producer(producer as i64, 0, last.map_or(0, |last| last.header.last_sequence() + 1)).build()
}

fn read_in_background(node: &Node, id: PartitionId) {
    let (sim, partitions) = (&node.sim, node.partitions.clone());
    let (start, below) = (partitions.start_offset(id), partitions.log(id).durable_offset());
    let from = start + sim.below((below - start) as usize + 1) as i64;
    let limit = ReadLimit { below, max_bytes: sim.below(20_000), at_least_one: true };
    sim.spawn(Priority::Data, async move {
        let exists = || partitions.ids().contains(&id) && from >= partitions.start_offset(id);
        if exists() && partitions.read(id, from, limit).await.is_err() && exists() {
            partitions.errors.update(|count| count + 1);
        }
    });
}
