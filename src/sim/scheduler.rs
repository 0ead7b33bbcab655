//! Runs the tasks of all processes in a seeded order, on a clock that jumps to the next timer.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use fastrand::Rng;

use super::logs;

/// A run that takes longer than either of these is going round in circles.
const TIME_LIMIT: Duration = Duration::from_secs(3600);
const POLL_LIMIT: usize = 3_000_000;

const MAIN: usize = usize::MAX;

type Work = Pin<Box<dyn Future<Output = ()>>>;
type ReadyList = Arc<Mutex<Vec<Arc<Wakeup>>>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Running,
    Paused,
    Dead,
}

/// What a set of tasks belongs to. They stop and end together.
pub struct Process {
    pub host: Rc<str>,
    state: Cell<State>,
    /// Tasks that were woken during a pause.
    parked: RefCell<Vec<Waker>>,
}

impl Process {
    pub fn new(host: Rc<str>) -> Rc<Self> {
        Rc::new(Self { host, state: Cell::new(State::Running), parked: RefCell::default() })
    }

    pub fn state(&self) -> State {
        self.state.get()
    }

    pub fn pause(&self) {
        if self.state() == State::Running {
            self.state.set(State::Paused);
        }
    }

    pub fn resume(&self) {
        if self.state() == State::Paused {
            self.state.set(State::Running);
            self.parked.take().into_iter().for_each(Waker::wake);
        }
    }
}

struct Task {
    work: Work,
    waker: Waker,
    process: Rc<Process>,
}

struct Wakeup {
    task: usize,
    is_ready: AtomicBool,
    list: ReadyList,
}

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_ready.swap(true, Relaxed) {
            self.list.lock().unwrap().push(self.clone());
        }
    }
}

pub struct Scheduler {
    pub rng: RefCell<Rng>,
    now: Cell<Duration>,
    /// Deadlines in nanoseconds, the soonest last. Most timers are short, so few entries move to let one in.
    timers: RefCell<Vec<(u64, Waker)>>,
    spawned: RefCell<Vec<(Work, Rc<Process>)>>,
    tasks: RefCell<Vec<Option<Task>>>,
    ready: ReadyList,
    fingerprint: Cell<u64>,
}

impl Scheduler {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: RefCell::new(Rng::with_seed(seed)),
            now: Cell::default(),
            timers: RefCell::default(),
            spawned: RefCell::default(),
            tasks: RefCell::default(),
            ready: ReadyList::default(),
            fingerprint: Cell::default(),
        }
    }

    pub fn now(&self) -> Duration {
        self.now.get()
    }

    pub fn below(&self, bound: usize) -> usize {
        self.rng.borrow_mut().usize(..bound)
    }

    /// A hash of which task ran when, and of whatever was noted.
    pub fn fingerprint(&self) -> u64 {
        self.fingerprint.get()
    }

    pub fn note(&self, value: u64) {
        self.fingerprint.set((self.fingerprint.get().rotate_left(5) ^ value).wrapping_mul(0x517c_c1b7_2722_0a95));
    }

    pub fn spawn(&self, process: &Rc<Process>, work: impl Future<Output = ()> + 'static) {
        if process.state() != State::Dead {
            self.spawned.borrow_mut().push((Box::pin(work), process.clone()));
        }
    }

    /// Drops the process's tasks. One that kills its own process goes on until it next waits.
    pub fn kill(&self, process: &Rc<Process>) {
        process.state.set(State::Dead);
        // Destructors may spawn and wake, so they run when nothing is borrowed.
        let unstarted = Vec::from_iter(self.spawned.borrow_mut().extract_if(.., |(_, of)| Rc::ptr_eq(of, process)));
        let take = |slot: &mut Option<Task>| slot.take_if(|task| Rc::ptr_eq(&task.process, process));
        let started = Vec::from_iter(self.tasks.borrow_mut().iter_mut().filter_map(take));
        drop((unstarted, started));
    }

    pub fn wake_at(&self, deadline: Duration, waker: &Waker) {
        let (mut timers, deadline) = (self.timers.borrow_mut(), deadline.as_nanos().try_into().unwrap_or(u64::MAX));
        let place = timers.partition_point(|(other, _)| *other > deadline);
        timers.insert(place, (deadline, waker.clone()));
    }

    pub fn sleep(&self, time: Duration) -> impl Future<Output = ()> {
        let (deadline, mut is_set) = (self.now().saturating_add(time), false);
        poll_fn(move |cx| {
            if self.now() >= deadline {
                return Poll::Ready(());
            }
            if !std::mem::replace(&mut is_set, true) {
                self.wake_at(deadline, cx.waker());
            }
            Poll::Pending
        })
    }

    /// Runs all tasks until `main` ends. Panics if it never will.
    pub fn run<T>(&self, main: impl Future<Output = T>) -> T {
        let (mut main, main_waker) = (pin!(main), self.ready_waker(MAIN));
        for _ in 0..POLL_LIMIT {
            self.start_spawned();
            let id = self.next_ready();
            self.note(id as u64);
            if id != MAIN {
                self.poll(id);
                continue;
            }
            logs::stamp(self.now(), "");
            if let Poll::Ready(result) = main.as_mut().poll(&mut Context::from_waker(&main_waker)) {
                return result;
            }
        }
        panic!("hung: tasks keep running and nothing ends");
    }

    fn start_spawned(&self) {
        if self.spawned.borrow().is_empty() {
            return;
        }
        let mut tasks = self.tasks.borrow_mut();
        for (work, process) in self.spawned.take() {
            let waker = self.ready_waker(tasks.len());
            tasks.push(Some(Task { work, waker, process }));
        }
    }

    fn poll(&self, id: usize) {
        let Some(mut task) = self.tasks.borrow_mut()[id].take() else { return };
        if task.process.state() == State::Paused {
            task.process.parked.borrow_mut().push(task.waker.clone());
        } else {
            logs::stamp(self.now(), &task.process.host);
            let has_ended = task.work.as_mut().poll(&mut Context::from_waker(&task.waker)).is_ready();
            if has_ended || task.process.state() == State::Dead {
                return;
            }
        }
        self.tasks.borrow_mut()[id] = Some(task);
    }

    fn ready_waker(&self, task: usize) -> Waker {
        let waker = Waker::from(Arc::new(Wakeup { task, is_ready: AtomicBool::new(false), list: self.ready.clone() }));
        waker.wake_by_ref();
        waker
    }

    fn next_ready(&self) -> usize {
        loop {
            let mut ready = self.ready.lock().unwrap();
            if !ready.is_empty() {
                let chosen = self.below(ready.len());
                let wakeup = ready.swap_remove(chosen);
                wakeup.is_ready.store(false, Relaxed);
                return wakeup.task;
            }
            drop(ready);
            self.fire_next_timers();
        }
    }

    fn fire_next_timers(&self) {
        let mut timers = self.timers.borrow_mut();
        let time = timers.last().expect("hung: every task waits").0;
        self.now.set(Duration::from_nanos(time));
        assert!(self.now() < TIME_LIMIT, "hung: only the clock moves");
        self.note(time);
        while let Some((_, waker)) = timers.pop_if(|(deadline, _)| *deadline == time) {
            waker.wake();
        }
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        // Each entry holds the list.
        self.ready.lock().unwrap().clear();
    }
}
