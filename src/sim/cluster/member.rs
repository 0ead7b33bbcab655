//! One node's host, and what an operator or bad luck can do to it.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use tracing::info;

use super::checks::Audit;
use super::process::Process;
use super::shape::{BOTH_DIRS, DATA, Shape, host_of};
use crate::controller::quorum::Quorum;
use crate::env::{Env, Priority};
use crate::shard::Inspected;
use crate::sim::disk::Size;
use crate::sim::drive::Drive;
use crate::sim::executor::Sim;
use crate::sim::step::Op;
use crate::sim::world::{Host, World};
use crate::storage::METADATA_LOG;
use crate::types::{NodeId, PartitionId};

pub struct Member {
    pub id: NodeId,
    pub host: Rc<Host>,
    /// What its next start is configured from.
    pub shape: RefCell<Shape>,
    audit: Rc<Audit>,
    process: RefCell<Option<Rc<Process>>>,
    disk_size: Cell<Size>,
    /// Another program has taken the last block.
    has_no_room: Cell<bool>,
    has_failed_disk: Cell<bool>,
}

impl Member {
    pub fn new(id: i32, world: &World, shape: Shape, audit: Rc<Audit>) -> Rc<Self> {
        let host = world.add_host(&host_of(id), Drive::with_dirs(&BOTH_DIRS.map(Into::into)));
        Rc::new(Self {
            id: NodeId(id),
            host,
            shape: RefCell::new(shape),
            audit,
            process: RefCell::default(),
            disk_size: Cell::new(Size::AMPLE),
            has_no_room: Cell::new(false),
            has_failed_disk: Cell::new(false),
        })
    }

    pub fn start(self: &Rc<Self>) {
        let (sim, shape) = (self.host.start(), self.shape.borrow());
        let shards = shape.shards.start() + sim.below(shape.shards.clone().count());
        info!(shards, "SIM node {} starts", self.id.0);
        let process = Process::new(sim.clone(), shape.config(self.id.0, shards), shape.tuning());
        self.process.replace(Some(process.clone()));
        sim.device().size.set(Some(self.disk_size.get()));
        self.has_no_room.set(false);
        self.has_failed_disk.set(false);
        let member = self.clone();
        sim.spawn(Priority::Control, async move {
            let Err(error) = process.live(&member.audit).await else {
                member.process.take();
                return member.host.kill();
            };
            // A stop that can write nothing is not clean, and must say so. A disk that is merely full is no excuse.
            let cannot_stop = process.is_told_to_stop() && member.has_no_room.get();
            if !cannot_stop && !member.has_failed_disk.get() {
                member.audit.note_failure(member.id, format!("{error:#}"));
            }
            member.end(&format!("exits: {error:#}"), Host::kill);
        });
    }

    pub fn start_if_down(self: &Rc<Self>) {
        if self.process().is_none() {
            self.start();
        }
    }

    /// As SIGTERM does.
    pub fn stop(&self) {
        info!("SIM node {} is told to stop", self.id.0);
        self.process().inspect(|process| process.stop());
    }

    pub fn kill(&self) {
        self.end("is killed", Host::kill);
    }

    pub fn cut_power(&self) {
        self.end("loses power", Host::cut_power);
    }

    pub fn wipe(&self) {
        self.end("is wiped", Host::wipe);
    }

    /// As a snapshot of the disks would show them.
    pub fn copy(&self) -> Drive {
        info!("SIM node {} is copied", self.id.0);
        self.host.with_drive(|drive| drive.clone())
    }

    pub fn put_back(&self, copy: Drive) {
        self.end("is put back from a copy", Host::kill);
        self.host.with_drive(|drive| *drive = copy);
    }

    /// Until the process ends, each write of a batch or a checkpoint fails.
    pub fn fail_disk(&self) {
        info!("SIM node {} can write no logs", self.id.0);
        let Some(sim) = self.host.sim() else { return };
        self.has_failed_disk.set(true);
        sim.device().before_each_step(|step, _| {
            let is_metadata = step.path.starts_with(Path::new(DATA).join(METADATA_LOG));
            (step.op == Op::Write && !is_metadata).then_some(libc::EIO)
        });
    }

    /// Until it is called with `false` or the process ends, no write finds room.
    pub fn fill_disk(&self, is_full: bool) {
        info!(is_full, "SIM the disk of node {}", self.id.0);
        let Some(sim) = self.host.sim() else { return };
        // Room that comes during a stop may come too late for it.
        self.has_no_room
            .set(is_full || self.has_no_room.get() && self.process().is_some_and(|it| it.is_told_to_stop()));
        sim.device().before_each_step(move |step, _| (is_full && step.op == Op::Write).then_some(libc::ENOSPC));
    }

    /// The disk counts as full after `spare` more bytes, also across restarts. `None` makes it ample again.
    pub fn limit_disk(&self, spare: Option<u64>) {
        info!(spare, "SIM the disk of node {}", self.id.0);
        let limited = |spare| {
            self.host.with_drive(|drive| Size::nearly_filled_by(drive, spare + self.unmade_journal_bytes(drive)))
        };
        self.disk_size.set(spare.map_or(Size::AMPLE, limited));
        self.host.sim().into_iter().for_each(|sim| sim.device().size.set(Some(self.disk_size.get())));
    }

    /// A disk's reserve has room for the first journals of one log directory. Any others on it need their own.
    fn unmade_journal_bytes(&self, drive: &Drive) -> u64 {
        let shape = self.shape.borrow();
        let needed = *shape.shards.start() as u64 * shape.journal_bytes;
        let unmade = |dir| needed.saturating_sub(drive.bytes_used(&Path::new(dir).join("journal")));
        if shape.brokers.contains(&self.id.0) { shape.log_dirs[1..].iter().map(unmade).sum() } else { 0 }
    }

    pub fn hang_disk(&self, hangs: bool) {
        info!(hangs, "SIM the disk of node {}", self.id.0);
        self.host.sim().into_iter().for_each(|sim| sim.device().is_hung.set(hangs));
    }

    pub fn slow_disk(&self, delay: Duration) {
        info!(?delay, "SIM the disk of node {}", self.id.0);
        self.host.sim().into_iter().for_each(|sim| sim.device().delay.set(delay));
    }

    fn end(&self, what: &str, how: fn(&Host)) {
        info!("SIM node {} {what}", self.id.0);
        let is_default = self.shape.borrow().settings.contains(&("log.ack.durability", "memory"));
        for id in self.audit.image().partitions_on(self.id) {
            if let Some(log) = self.replica(id).map(|it| it.log).filter(|log| log.held_offset() > log.durable_offset())
            {
                info!("SIM node {} dies with unsynced records", self.id.0);
                self.audit.note_shortfall(id, self.id, log.durable_offset(), is_default);
            }
        }
        self.process.take();
        how(&self.host);
    }

    pub fn process(&self) -> Option<Rc<Process>> {
        self.process.borrow().clone()
    }

    pub fn is_serving(&self) -> bool {
        self.process().is_some_and(|process| process.is_serving())
    }

    pub fn quorum(&self) -> Option<Rc<Quorum<Sim>>> {
        self.process()?.node.get()?.quorum().cloned()
    }

    pub fn replica(&self, id: PartitionId) -> Option<Inspected<Sim>> {
        self.process()?.apis.borrow().iter().find_map(|api| api.shard().replica(id))
    }
}
