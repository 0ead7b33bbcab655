//! Runs tasks in a seeded order, on a clock that jumps to the next timer.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use fastrand::Rng;

use super::disk::Device;
use super::drive::Drive;
use crate::env::{Clock, Env, Rank};

/// A run that takes longer than either of these is going round in circles.
const TIME_LIMIT: Duration = Duration::from_secs(3600);
const POLL_LIMIT: usize = 2_000_000;

const WALL_START_MS: i64 = 1_700_000_000_000;
const MAIN: usize = usize::MAX;

type Task = Pin<Box<dyn Future<Output = ()>>>;
type ReadyList = Arc<Mutex<Vec<usize>>>;

/// One process's view of the simulated world.
#[derive(Clone)]
pub struct Sim(Rc<Shared>);

struct Shared {
    rng: RefCell<Rng>,
    now: Cell<Duration>,
    timers: RefCell<BTreeMap<Duration, Vec<Waker>>>,
    spawned: RefCell<Vec<Task>>,
    device: Device,
}

/// Dropping it kills the process.
pub struct Executor {
    pub sim: Sim,
    tasks: Vec<Option<(Task, Waker)>>,
    ready: ReadyList,
}

struct Wakeup(usize, ReadyList);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        let mut ready = self.1.lock().unwrap();
        if !ready.contains(&self.0) {
            ready.push(self.0);
        }
    }
}

impl Executor {
    pub fn new(seed: u64, drive: Drive) -> Self {
        let shared = Shared {
            rng: RefCell::new(Rng::with_seed(seed)),
            now: Cell::default(),
            timers: RefCell::default(),
            spawned: RefCell::default(),
            device: Device::new(drive),
        };
        Self { sim: Sim(Rc::new(shared)), tasks: Vec::new(), ready: ReadyList::default() }
    }

    /// Runs all tasks until `main` ends. Panics if it never will.
    pub fn run<T>(&mut self, main: impl Future<Output = T>) -> T {
        let (mut main, main_waker) = (pin!(main), self.ready_waker(MAIN));
        for _ in 0..POLL_LIMIT {
            for task in self.sim.0.spawned.take() {
                self.tasks.push(Some((task, self.ready_waker(self.tasks.len()))));
            }
            let id = self.next_ready();
            if id == MAIN {
                if let Poll::Ready(result) = main.as_mut().poll(&mut Context::from_waker(&main_waker)) {
                    return result;
                }
            } else if let Some((task, waker)) = &mut self.tasks[id]
                && task.as_mut().poll(&mut Context::from_waker(waker)).is_ready()
            {
                self.tasks[id] = None;
            }
        }
        panic!("hung: tasks keep running and nothing ends");
    }

    fn ready_waker(&self, id: usize) -> Waker {
        let waker = Waker::from(Arc::new(Wakeup(id, self.ready.clone())));
        waker.wake_by_ref();
        waker
    }

    fn next_ready(&self) -> usize {
        while self.ready.lock().unwrap().is_empty() {
            let (time, wakers) = self.sim.0.timers.borrow_mut().pop_first().expect("hung: every task waits");
            assert!(time < TIME_LIMIT, "hung: only the clock moves");
            self.sim.0.now.set(time);
            wakers.into_iter().for_each(Waker::wake);
        }
        let mut ready = self.ready.lock().unwrap();
        let chosen = self.sim.below(ready.len());
        ready.swap_remove(chosen)
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        // Tasks hold the `Sim` that holds them.
        self.sim.0.spawned.take();
    }
}

impl Sim {
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    pub fn below(&self, bound: usize) -> usize {
        self.0.rng.borrow_mut().usize(..bound)
    }

    /// Coarse, so that completions often tie, and now and then long enough for much else to overtake.
    pub async fn latency(&self) {
        let ticks = if self.below(24) == 0 { 40 } else { 1 + self.below(4) };
        self.sleep(Duration::from_micros(50 * ticks as u64)).await;
    }
}

impl Clock for Sim {
    fn now(&self) -> Duration {
        self.0.now.get()
    }

    fn wall_ms(&self) -> i64 {
        WALL_START_MS + self.now().as_millis() as i64
    }

    fn sleep(&self, time: Duration) -> impl Future<Output = ()> {
        let (deadline, mut is_set) = (self.now() + time, false);
        poll_fn(move |cx| {
            if self.now() >= deadline {
                return Poll::Ready(());
            }
            if !std::mem::replace(&mut is_set, true) {
                self.0.timers.borrow_mut().entry(deadline).or_default().push(cx.waker().clone());
            }
            Poll::Pending
        })
    }
}

impl Env for Sim {
    /// Ranks are ignored, since nothing may depend on them for being right.
    fn spawn(&self, _: Rank, task: impl Future<Output = ()> + 'static) {
        self.0.spawned.borrow_mut().push(Box::pin(task));
    }

    fn yield_now(&self) -> impl Future<Output = ()> {
        self.sleep(Duration::from_micros(1))
    }

    async fn offload<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.latency().await;
        work()
    }

    fn random(&self) -> u64 {
        self.0.rng.borrow_mut().u64(..)
    }

    fn secret(&self) -> [u64; 2] {
        [self.random(), self.random()]
    }
}
