//! Several hosts on one seed. Each has a drive and a wall clock, and runs one process at a time.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use super::contents::Luck;
use super::drive::Drive;
use super::executor::{Clocks, Sim};
use super::network::Net;

/// Dropping it kills every process.
pub struct World {
    pub net: Rc<Net>,
    hosts: RefCell<Vec<Rc<Host>>>,
}

pub struct Host {
    pub name: Rc<str>,
    net: Rc<Net>,
    blank: Drive,
    /// A process takes this for as long as it lives.
    drive: RefCell<Drive>,
    wall_skew_ms: Rc<Cell<i64>>,
    process: RefCell<Option<Sim>>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        Self { net: Net::new(seed), hosts: RefCell::default() }
    }

    /// A host that is on and runs nothing.
    pub fn add_host(&self, name: &str, drive: Drive) -> Rc<Host> {
        let host = Rc::new(Host {
            name: name.into(),
            net: self.net.clone(),
            blank: drive.clone(),
            drive: RefCell::new(drive),
            wall_skew_ms: Rc::default(),
            process: RefCell::default(),
        });
        self.net.switch_on(&host.name);
        self.hosts.borrow_mut().push(host.clone());
        host
    }

    /// Runs all processes until `main` ends, which belongs to none and may do anything to them. Panics if it never
    /// will. It can be called again.
    pub fn run<T>(&self, main: impl Future<Output = T>) -> T {
        self.net.scheduler.run(main)
    }

    pub fn now(&self) -> Duration {
        self.net.scheduler.now()
    }

    pub fn sleep(&self, time: Duration) -> impl Future<Output = ()> {
        self.net.scheduler.sleep(time)
    }

    pub fn below(&self, bound: usize) -> usize {
        self.net.scheduler.below(bound)
    }

    /// Equal for two runs only if they ran the same tasks at the same times and sent the same frames.
    pub fn fingerprint(&self) -> u64 {
        self.net.scheduler.fingerprint()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.hosts.take().iter().for_each(|host| host.kill());
    }
}

impl Host {
    /// Starts a process, after switching the host on if it is off. The caller spawns its tasks.
    pub fn start(&self) -> Sim {
        assert!(self.sim().is_none(), "{} already runs a process", self.name);
        let monotonic_lead = Duration::from_secs(self.net.scheduler.below(1000) as u64);
        let clocks = Clocks { monotonic_lead, wall_skew_ms: self.wall_skew_ms.clone() };
        let sim = Sim::new(self.net.clone(), self.name.clone(), self.drive.replace(self.blank.clone()), clocks);
        self.process.replace(Some(sim.clone()));
        sim
    }

    /// The process, unless there is none.
    pub fn sim(&self) -> Option<Sim> {
        self.process.borrow().clone()
    }

    /// Its connections close and its ports refuse. What it had not synced stays visible, and stays unsynced.
    pub fn kill(&self) {
        let Some(sim) = self.process.take() else { return };
        self.net.bury(sim.process());
        self.net.scheduler.kill(sim.process());
        self.drive.replace(sim.device().drive.replace(self.blank.clone()));
    }

    /// The host is silent until the next `start`, and the seed decides how much of what was not synced it keeps.
    pub fn cut_power(&self) {
        self.net.switch_off(&self.name);
        self.kill();
        let luck = Luck::from_seed(self.net.scheduler.rng.borrow_mut().u64(..));
        self.drive.borrow_mut().cut_power(luck);
    }

    /// Kills the process, and puts back the drive that the host began with.
    pub fn wipe(&self) {
        self.kill();
        self.drive.replace(self.blank.clone());
    }

    /// As SIGSTOP does: its clocks go on, and its connections stay open.
    pub fn pause(&self) {
        self.sim().inspect(|sim| sim.process().pause());
    }

    pub fn resume(&self) {
        self.sim().inspect(|sim| sim.process().resume());
    }

    pub fn jump_clock(&self, by_ms: i64) {
        self.wall_skew_ms.update(|skew| skew + by_ms);
    }

    pub fn with_drive<T>(&self, work: impl FnOnce(&mut Drive) -> T) -> T {
        match self.sim() {
            Some(sim) => work(&mut sim.device().drive.borrow_mut()),
            None => work(&mut self.drive.borrow_mut()),
        }
    }
}
