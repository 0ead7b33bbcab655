//! The faults of a seeded run. Each ends by itself, and they overlap.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use tracing::info;

use super::Cluster;
use super::member::Member;
use super::shape::DATA;
use super::workload::{Load, PLAIN};
use crate::env::MemoryUse;
use crate::metadata::{Generation, Position};
use crate::protocol::batch::{HEADER_LEN, Header};
use crate::sim::drive::Drive;
use crate::sim::stream::LinkFault;
use crate::types::{Level, PartitionId};

macro_rules! faults {
    ($($name:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Fault { $($name),* }
        pub const FAULTS: &[Fault] = &[$(Fault::$name),*];
    };
}

faults! {
    Stall, Reset, Silence, Isolate, Split, CutOneWay,
    Pause, ClockJump, LowMemory, Kill, PowerCut, Blackout, Stop,
    Wipe, RestoreBackup, RestoreSnapshot, Damage, DamageEach,
    FullDisk, EveryDiskFull, FailedDisk, HungDisk, SlowDisk,
}

const RESTORE_LOOKS: usize = 60;

/// Each is `None` for a node without that role.
struct Progress {
    stamp: Option<Generation>,
    position: Option<Position>,
}

impl Progress {
    fn follows(&self, earlier: &Self) -> bool {
        (self.stamp.is_none() || self.stamp > earlier.stamp)
            && (self.position.is_none() || self.position > earlier.position)
    }
}

struct Nemesis {
    cluster: Rc<Cluster>,
    in_force: Cell<usize>,
    /// Nodes whose lost disks the cluster has yet to make up for.
    wiped: RefCell<BTreeSet<i32>>,
    /// Damage may go unnoticed to the end, so these count as lost disks for good.
    damaged: RefCell<BTreeSet<i32>>,
}

/// Returns once every fault has ended and every node has been started again.
pub async fn inflict(cluster: &Rc<Cluster>, load: &Load) {
    let (in_force, wiped, damaged) = Default::default();
    let nemesis = Rc::new(Nemesis { cluster: cluster.clone(), in_force, wiped, damaged });
    // A few kinds, again and again, reach deeper than all kinds once.
    let kinds: Vec<_> = (0..2 + cluster.below(6)).map(|_| cluster.pick(FAULTS)).collect();
    for _ in 0..cluster.pick(&[5, 8, 12]) {
        cluster.world.sleep(cluster.some_ms(cluster.pick(&[0..20, 0..300, 200..1600]))).await;
        if cluster.health().is_ok() {
            nemesis.wiped.take();
        }
        // So that the fault finds batches on their way.
        load.burst();
        cluster.world.sleep(cluster.some_ms(0..3)).await;
        let (nemesis, fault) = (nemesis.clone(), cluster.pick(&kinds));
        nemesis.in_force.update(|count| count + 1);
        cluster.spawn(async move {
            if nemesis.strike(fault).await.is_some() {
                nemesis.cluster.count(format!("fault {fault:?}"));
            }
            nemesis.in_force.update(|count| count - 1);
        });
    }
    cluster.until("all faults have ended", || nemesis.in_force.get() == 0).await;
    info!("SIM the faults have ended");
}

impl Nemesis {
    /// `None` if the fault would break the promise, or finds nothing to harm.
    async fn strike(&self, fault: Fault) -> Option<()> {
        let (cluster, victim) = (&self.cluster, self.victim());
        let (node, time) = (victim.id.0, cluster.some_ms(cluster.pick(&[0..30, 30..600, 600..2500])));
        let others = Vec::from_iter(cluster.shape.nodes().filter(|&other| other != node));
        let harm = |fault| {
            cluster.world.net.harm_between(&victim.host.name, &cluster.node(cluster.pick(&others)).host.name, fault);
            (0..cluster.below(6)).for_each(|_| cluster.world.net.harm_any(fault));
        };
        info!("SIM {fault:?} at node {node}, for {time:?}");
        match fault {
            Fault::Stall => harm(LinkFault::Stall(time)),
            Fault::Reset => harm(LinkFault::Reset),
            Fault::Silence => harm(LinkFault::Silence),
            Fault::Isolate => cluster.isolate(node),
            Fault::Split => self.cut_some(node, &others, |one, other| cluster.cut(one, other)),
            Fault::CutOneWay if cluster.one_in(2) => self.cut_some(node, &others, |a, b| cluster.cut_one_way(a, b)),
            Fault::CutOneWay => self.cut_some(node, &others, |a, b| cluster.cut_one_way(b, a)),
            Fault::Pause => victim.host.pause(),
            Fault::ClockJump => victim.host.jump_clock(cluster.below(600_000) as i64 - 300_000),
            Fault::LowMemory => victim.process()?.set_memory_use(cluster.pick(&[MemoryUse::High, MemoryUse::Over])),
            Fault::Kill => victim.kill(),
            Fault::PowerCut => victim.cut_power(),
            Fault::Blackout => cluster.members.iter().for_each(|member| member.cut_power()),
            Fault::Stop => self.stop(&victim).await?,
            Fault::Wipe => self.give_up_disks_of(node).then(|| victim.wipe())?,
            Fault::RestoreBackup | Fault::RestoreSnapshot => self.restore(&victim, fault).await?,
            Fault::Damage => self.damage(&victim)?,
            Fault::DamageEach => self.damage_each()?,
            // Start-up needs a little room, which this leaves nothing of.
            Fault::FullDisk => victim.is_serving().then(|| victim.fill_disk(true))?,
            Fault::EveryDiskFull => {
                cluster.members.iter().for_each(|member| member.limit_disk(Some(cluster.below(20_000) as u64)));
            }
            Fault::FailedDisk => victim.is_serving().then(|| victim.fail_disk())?,
            Fault::HungDisk => victim.hang_disk(true),
            Fault::SlowDisk => victim.slow_disk(cluster.some_ms(5..120)),
        }
        cluster.world.sleep(time).await;
        match fault {
            Fault::Stall | Fault::Reset | Fault::Silence | Fault::ClockJump => {}
            Fault::Isolate | Fault::Split | Fault::CutOneWay => {
                info!("SIM the network heals");
                cluster.heal();
            }
            Fault::Pause => victim.host.resume(),
            Fault::LowMemory => victim.process()?.set_memory_use(MemoryUse::Normal),
            Fault::FullDisk => victim.fill_disk(false),
            Fault::EveryDiskFull => {
                for member in &cluster.members {
                    cluster.world.sleep(cluster.some_ms(0..300)).await;
                    member.limit_disk(None);
                }
            }
            // It is still running if it has another directory, or has written nothing since.
            Fault::FailedDisk => {
                victim.kill();
                victim.start();
            }
            Fault::HungDisk => victim.hang_disk(false),
            Fault::SlowDisk => victim.slow_disk(Duration::ZERO),
            Fault::Kill | Fault::PowerCut | Fault::Stop | Fault::Wipe | Fault::Damage => victim.start_if_down(),
            Fault::RestoreBackup | Fault::RestoreSnapshot => victim.start_if_down(),
            Fault::Blackout | Fault::DamageEach => {
                for member in &cluster.members {
                    cluster.world.sleep(cluster.some_ms(0..100)).await;
                    member.start_if_down();
                }
            }
        }
        Some(())
    }

    /// Most often one that leads something.
    fn victim(&self) -> Rc<Member> {
        let (cluster, image) = (&self.cluster, self.cluster.audit.image());
        let leaders = image.topics().flat_map(|topic| &topic.partitions).filter_map(|state| Some(state.leader?.0));
        let tickets = cluster.shape.nodes().chain(leaders).chain(cluster.controller()).chain(cluster.controller());
        cluster.node(cluster.pick(&Vec::from_iter(tickets))).clone()
    }

    /// Parts `node`, and perhaps a companion, from some of the others.
    fn cut_some(&self, node: i32, others: &[i32], cut: impl Fn(i32, i32)) {
        let (companion, certain) = (self.cluster.pick(others), self.cluster.pick(others));
        for &other in others.iter().filter(|&&other| other == certain || !self.cluster.one_in(3)) {
            info!("SIM cuts between nodes {node} and {other}");
            cut(node, other);
            if others.len() > 2 && other != companion {
                cut(companion, other);
            }
        }
    }

    fn may_lose_replicas_of(&self, node: i32) -> bool {
        let (shape, lost) = (&self.cluster.shape, &*self.wiped.borrow() | &*self.damaged.borrow());
        shape.brokers.iter().filter(|&broker| *broker == node || lost.contains(broker)).count() < shape.min_isr
    }

    async fn stop(&self, victim: &Member) -> Option<()> {
        let stopping = victim.process()?;
        victim.stop();
        let has_stopped = || victim.process().is_none_or(|process| !Rc::ptr_eq(&process, &stopping));
        self.cluster.until("a node has stopped", has_stopped).await;
        Some(())
    }

    /// Says whether the cluster can bear that.
    fn give_up_disks_of(&self, node: i32) -> bool {
        let voters = &self.cluster.shape.voters;
        let may_be_out = usize::from(self.cluster.shape.is_operated && voters.len() == 5);
        let lost_votes = voters.iter().filter(|&voter| *voter == node || self.wiped.borrow().contains(voter)).count();
        // Until all have adopted the identity record, its one copy may be on this disk. A scenario covers that.
        let is_bootstrapped = self.cluster.audit.image().topics().next().is_some();
        let can_bear = is_bootstrapped && self.may_lose_replicas_of(node) && 2 * lost_votes < voters.len() - may_be_out;
        self.wiped.borrow_mut().extend(can_bear.then_some(node));
        can_bear
    }

    /// Copies the node, lets it run on, and puts the copy back. Scenarios cover a copy that is too new to be known for one.
    async fn restore(&self, victim: &Rc<Member>, fault: Fault) -> Option<()> {
        let cluster = &self.cluster;
        if matches!(fault, Fault::RestoreBackup) {
            self.stop(victim).await?;
        }
        let copy = victim.copy();
        victim.start_if_down();
        // Whatever is recorded from here on was first written after the copy, but for one that may be on its way.
        let mut marks = Vec::new();
        for _ in 0..RESTORE_LOOKS {
            cluster.world.sleep(cluster.some_ms(20..100)).await;
            marks.extend(self.progress_of(victim).filter(|now| marks.last().is_none_or(|last| now.follows(last))));
            if marks.len() == 3 {
                return self.give_up_disks_of(victim.id.0).then(|| victim.put_back(copy));
            }
        }
        None
    }

    /// What all other voters have on record of the node.
    fn progress_of(&self, victim: &Member) -> Option<Progress> {
        let (shape, image) = (&self.cluster.shape, self.cluster.audit.image());
        let mut progress = Progress { stamp: None, position: None };
        if let Some(broker) = image.brokers.get(&victim.id) {
            progress.stamp = Some(broker.directories.iter().map(|&dir| image.generation(broker.id, dir)).min()??);
        }
        if shape.voters.contains(&victim.id.0) {
            let directory = victim.quorum()?.voter_of(victim.id)?.directory;
            let known_to = |&voter| self.cluster.node(voter).quorum()?.image().voter_positions.get(&directory).copied();
            progress.position = Some(shape.voters.iter().map(known_to).min()??);
        }
        Some(progress)
    }

    /// Every batch keeps a good copy, so nothing may be lost, but no disk may be lost either from then on.
    fn damage_each(&self) -> Option<()> {
        let (cluster, image) = (&self.cluster, self.cluster.audit.image());
        let topic = image.topic_named(PLAIN)?;
        let (id, state) = topic.partitions_with_ids().nth(cluster.below(topic.partitions.len()))?;
        // A move may remove a good copy, and a damaged replica is not compared with those that acknowledged from memory.
        let is_still = !cluster.shape.is_operated && !cluster.shape.uses_memory;
        let has_all_disks = self.wiped.borrow().is_empty() && self.damaged.borrow().is_empty();
        if image.level < Level::Four || !is_still || !has_all_disks || state.replicas.len() < 2 {
            return None;
        }
        let members = Vec::from_iter(state.replicas.iter().map(|node| cluster.node(node.0).clone()));
        damage_different_batches(cluster, &members, id, &format!("{PLAIN}-{}", id.index))?;
        self.damaged.borrow_mut().extend(&cluster.shape.brokers);
        members.iter().filter(|_| cluster.one_in(2)).for_each(|member| member.kill());
        Some(())
    }

    /// The node may or may not go on running.
    fn damage(&self, victim: &Member) -> Option<()> {
        let cluster = &self.cluster;
        let dirs = victim.host.with_drive(|drive| drive.list(Path::new(DATA)).unwrap());
        let dirs =
            Vec::from_iter(dirs.iter().map(|dir| &*dir.name).filter(|name| name.len() < 12 && name.contains('-')));
        if dirs.is_empty() || !self.may_lose_replicas_of(victim.id.0) {
            return None;
        }
        victim.host.with_drive(|drive| damage_closed_segment(drive, cluster.pick(&dirs)))?;
        self.damaged.borrow_mut().insert(victim.id.0);
        if !cluster.one_in(3) {
            victim.kill();
        }
        Some(())
    }
}

/// Changes a byte of another committed batch in each of these replicas. It spares each log's last batches, where
/// damage together with a crash would look like a torn write.
pub fn damage_different_batches(cluster: &Cluster, members: &[Rc<Member>], id: PartitionId, name: &str) -> Option<()> {
    let places_on = |member: &Rc<Member>| {
        let (log, dir, mut places) = (member.replica(id)?.log, Path::new(DATA).join(name), BTreeMap::new());
        member.host.with_drive(|drive| {
            for (path, _) in drive.files(&dir, ".log").ok()?.into_iter().rev().skip(1) {
                let (bytes, mut position) = (drive.read(&path).ok()?, 0);
                while let Some(header) = bytes.get(position..).and_then(Header::parse) {
                    places.insert(header.base_offset, (path.clone(), position..position + header.len));
                    position += header.len;
                }
            }
            Some(())
        })?;
        places.retain(|offset, _| (log.start_offset()..log.committed_offset()).contains(offset));
        Some(places)
    };
    let places: Vec<_> = members.iter().map(places_on).collect::<Option<_>>()?;
    let mut common = Vec::from_iter(places[0].keys().filter(|offset| places.iter().all(|it| it.contains_key(offset))));
    (common.len() >= members.len()).then_some(())?;
    for (member, places) in members.iter().zip(&places) {
        let (path, batch) = &places[common.swap_remove(cluster.below(common.len()))];
        let at = batch.start + HEADER_LEN + cluster.below(batch.len() - HEADER_LEN);
        info!("SIM damages {} on node {} at position {at}", path.display(), member.id.0);
        member.host.with_drive(|drive| drive.damage(path, |bytes| bytes[at] ^= 0x40));
    }
    Some(())
}

/// Changes a byte in the first batch of the partition's last closed segment.
pub fn damage_closed_segment(drive: &mut Drive, partition: &str) -> Option<()> {
    let (path, _) = drive.files(&Path::new(DATA).join(partition), ".log").ok()?.into_iter().nth_back(1)?;
    Header::parse(drive.read(&path).ok()?)?;
    info!("SIM damages {}", path.display());
    drive.damage(&path, |bytes| bytes[HEADER_LEN - 1] ^= 0x40);
    Some(())
}
