//! `Env` for one simulated process, and a world that holds no other.

use std::cell::Cell;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::disk::{Deferred, Device};
use super::drive::Drive;
use super::network::{Listener, Net};
use super::scheduler::{Process, Scheduler};
use super::stream::{SimLink, SimStream};
use crate::env::{Clock, Env, MemoryUse, Network, Priority};

const WALL_START_MS: i64 = 1_700_000_000_000;
const MEMORY_INTERVAL: Duration = Duration::from_millis(250);

/// One process's view of the simulated world.
#[derive(Clone)]
pub struct Sim(Rc<Inner>, Option<Rc<Deferred>>);

struct Inner {
    net: Rc<Net>,
    process: Rc<Process>,
    device: Device,
    clocks: Clocks,
    memory_use: Cell<MemoryUse>,
}

/// How a process's clocks differ from the world's.
#[derive(Default)]
pub struct Clocks {
    pub monotonic_lead: Duration,
    /// Shared with the host, which changes it.
    pub wall_skew_ms: Rc<Cell<i64>>,
}

/// Runs a single process. Dropping it kills the process.
pub struct Executor {
    pub sim: Sim,
}

impl Executor {
    pub fn new(seed: u64, drive: Drive) -> Self {
        Self { sim: Sim::new(Net::new(seed), "localhost".into(), drive, Clocks::default()) }
    }

    /// Runs all tasks until `main` ends. Panics if it never will.
    pub fn run<T>(&mut self, main: impl Future<Output = T>) -> T {
        self.sim.scheduler().run(main)
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        // Tasks hold the `Sim` that holds them.
        self.sim.scheduler().kill(self.sim.process());
    }
}

impl Sim {
    pub fn new(net: Rc<Net>, host: Rc<str>, drive: Drive, clocks: Clocks) -> Self {
        net.switch_on(&host);
        let (process, device) = (Process::new(host), Device::new(drive));
        Self(Rc::new(Inner { net, process, device, clocks, memory_use: Cell::default() }), None)
    }

    /// Within `in_bulk`.
    pub fn deferred(&self) -> Option<&Deferred> {
        self.1.as_deref()
    }

    fn scheduler(&self) -> &Scheduler {
        &self.0.net.scheduler
    }

    pub fn process(&self) -> &Rc<Process> {
        &self.0.process
    }

    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Nothing is measured, so this is all that `memory_use` goes by.
    pub fn set_memory_use(&self, memory: MemoryUse) {
        self.0.memory_use.set(memory);
    }

    pub fn listen(&self, port: u16) -> Listener {
        self.0.net.listen(self.process(), port)
    }

    pub fn below(&self, bound: usize) -> usize {
        self.scheduler().below(bound)
    }

    /// Coarse, so that completions often tie, and now and then long enough for much else to overtake.
    pub async fn latency(&self) {
        let ticks = if self.below(24) == 0 { 40 } else { 1 + self.below(4) };
        self.sleep(Duration::from_micros(50 * ticks as u64)).await;
    }
}

impl Clock for Sim {
    fn now(&self) -> Duration {
        self.scheduler().now() + self.0.clocks.monotonic_lead
    }

    fn wall_ms(&self) -> i64 {
        WALL_START_MS + self.scheduler().now().as_millis() as i64 + self.0.clocks.wall_skew_ms.get()
    }

    fn sleep(&self, time: Duration) -> impl Future<Output = ()> {
        self.scheduler().sleep(time)
    }
}

impl Network for Sim {
    type Stream = SimStream;
    type Link = SimLink;

    async fn connect(&self, host: &str, port: u16) -> io::Result<SimLink> {
        self.0.net.connect(self.process(), host, port).await.map(SimStream::into_link)
    }
}

impl Env for Sim {
    type Bulk = Self;

    /// Priorities are ignored, since nothing may depend on them for being right.
    fn spawn(&self, _: Priority, task: impl Future<Output = ()> + 'static) {
        self.scheduler().spawn(self.process(), task);
    }

    fn change_priority(&self, _: Priority) {}

    fn yield_now(&self) -> impl Future<Output = ()> {
        self.sleep(Duration::from_micros(1))
    }

    async fn offload<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.latency().await;
        work()
    }

    async fn in_bulk<J: Send + 'static, T: Send + 'static>(
        &self,
        root: &Path,
        threads: usize,
        jobs: Vec<J>,
        work: impl AsyncFn(&Self, J) -> T + Send + Sync + 'static,
    ) -> io::Result<Vec<T>> {
        let deferred = Rc::new(Deferred::default());
        let disk = Self(self.0.clone(), Some(deferred.clone()));
        let results = stream::iter(jobs).map(|job| work(&disk, job)).buffered(threads).collect().await;
        self.sync_deferred(root, &deferred).await?;
        Ok(results)
    }

    fn memory_use(&self) -> (MemoryUse, Duration) {
        (self.0.memory_use.get(), MEMORY_INTERVAL)
    }

    fn random(&self) -> u64 {
        self.scheduler().rng.borrow_mut().u64(..)
    }

    fn secret(&self) -> [u64; 2] {
        [self.random(), self.random()]
    }
}
