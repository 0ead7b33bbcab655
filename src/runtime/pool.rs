//! Threads for calls that may block for long. Each thing that can hang has a pool of its own, and so holds up no other.
//! Threads start when there is work for them, and end when there has been none for a while.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use tokio::sync::{Semaphore, oneshot};

const IDLE_TIME: Duration = Duration::from_secs(10);

/// Starts the threads of all pools. One that a shard started itself would be pinned to the shard's CPU.
static STARTER: OnceLock<mpsc::Sender<Arc<Shared>>> = OnceLock::new();

/// Hands a result to its caller.
type Delivery = Box<dyn FnOnce() + Send>;
type Call = Box<dyn FnOnce() -> Delivery + Send>;

#[derive(Clone, Copy)]
pub struct Purpose {
    pub name: &'static str,
    pub max_threads: usize,
    /// Further callers wait. A call counts until it has ended, even if its caller has given up.
    pub max_calls: usize,
    pub niceness: libc::c_int,
}

pub struct Pool {
    room: Arc<Semaphore>,
    shared: Arc<Shared>,
}

struct Shared {
    purpose: Purpose,
    state: Mutex<State>,
    has_calls: Condvar,
}

#[derive(Default)]
struct State {
    calls: VecDeque<Call>,
    threads: usize,
    /// The threads that are inside a call.
    busy: usize,
    /// When all threads were last busy at once.
    fully_used_at: Option<Instant>,
}

/// A thread must call this before it is pinned, and before it uses a pool.
pub fn prepare() -> io::Result<()> {
    let (requests, pools) = mpsc::channel();
    if STARTER.set(requests).is_ok() {
        thread::Builder::new().name("starter".into()).spawn(move || pools.into_iter().for_each(Shared::start))?;
    }
    Ok(())
}

impl Pool {
    pub fn new(purpose: Purpose) -> Self {
        let shared = Arc::new(Shared { purpose, state: Mutex::default(), has_calls: Condvar::new() });
        Self { room: Arc::new(Semaphore::new(purpose.max_calls)), shared }
    }

    /// Once it has been queued, the work is done even if this future is dropped.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let place = self.room.clone().acquire_owned().await.expect("the semaphore is never closed");
        let (answer, result) = oneshot::channel();
        self.queue(Box::new(move || {
            let value = work();
            Box::new(move || drop((answer.send(value), place)))
        }));
        result.await.expect("a panic ends the process")
    }

    fn queue(&self, call: Call) {
        let mut state = self.shared.lock();
        state.calls.push_back(call);
        let needs_thread = state.threads < self.shared.purpose.max_threads.min(state.busy + state.calls.len());
        state.threads += usize::from(needs_thread);
        drop(state);
        self.shared.has_calls.notify_one();
        if needs_thread {
            let starter = STARTER.get().expect("a shard has prepared");
            starter.send(self.shared.clone()).expect("the starter never ends");
        }
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the process")
    }

    /// If the system has no thread to spare, the calling one does what is queued.
    fn start(self: Arc<Self>) {
        let shared = self.clone();
        let serve = move || {
            // SAFETY: the call takes no memory. On Linux it concerns only the calling thread.
            unsafe { libc::nice(shared.purpose.niceness) };
            shared.serve(IDLE_TIME);
        };
        if thread::Builder::new().name(self.purpose.name.into()).spawn(serve).is_err() {
            self.serve(Duration::ZERO);
        }
    }

    fn serve(&self, idle_time: Duration) {
        let mut state = self.lock();
        loop {
            let waited = self.has_calls.wait_timeout_while(state, idle_time, |state| state.calls.is_empty());
            state = waited.expect("a panic ends the process").0;
            let Some(call) = state.calls.pop_front() else { break };
            state.busy += 1;
            if state.busy == state.threads {
                state.fully_used_at = Some(Instant::now());
            }
            drop(state);
            let delivery = call();
            // Before the caller hears of it, or its next call would start another thread.
            self.lock().busy -= 1;
            delivery();
            state = self.lock();
            // Threads are woken in turn, so a trickle of calls would keep them all from ever being idle for long.
            let is_spare = state.threads > 1 && state.fully_used_at.is_none_or(|at| at.elapsed() > IDLE_TIME);
            if is_spare && state.calls.is_empty() {
                break;
            }
        }
        state.threads -= 1;
    }
}
