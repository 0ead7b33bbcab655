//! Threads for calls that may block for long. Each thing that can hang has a pool of its own, and so holds up no other.
//! Threads start when there is work for them, and end when there has been none for a while.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use glommio::TaskQueueHandle;
use tokio::sync::{Semaphore, mpsc, oneshot};

/// Further callers wait. A call counts until it has ended, even if its caller has given up.
const MAX_CALLS: usize = 1024;
const IDLE_TIME: Duration = Duration::from_secs(10);

/// Hands a result to its caller. It runs on the shard, so that the caller's waker stays there.
type Delivery = Box<dyn FnOnce() + Send>;
type Call = Box<dyn FnOnce() -> Delivery + Send>;

pub struct Pool {
    name: &'static str,
    max_threads: usize,
    room: Arc<Semaphore>,
    shared: Arc<Shared>,
    task_queue: TaskQueueHandle,
}

struct Shared {
    state: Mutex<State>,
    has_calls: Condvar,
    deliveries: mpsc::UnboundedSender<Delivery>,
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

impl Pool {
    /// It lasts as long as the shard: glommio frees a task wrongly when another thread drops its last waker.
    pub fn new(name: &'static str, max_threads: usize, task_queue: TaskQueueHandle) -> Rc<Self> {
        let (deliveries, mut delivered) = mpsc::unbounded_channel::<Delivery>();
        let shared = Arc::new(Shared { state: Mutex::default(), has_calls: Condvar::new(), deliveries });
        let pool = Rc::new(Self { name, max_threads, room: Arc::new(Semaphore::new(MAX_CALLS)), shared, task_queue });
        let kept = pool.clone();
        pool.spawn(async move {
            let _kept = kept;
            while let Some(delivery) = delivered.recv().await {
                delivery();
            }
        });
        pool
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
        let needs_thread = state.threads < self.max_threads.min(state.busy + state.calls.len());
        state.threads += usize::from(needs_thread);
        drop(state);
        self.shared.has_calls.notify_one();
        if needs_thread {
            // A thread that the shard started itself would be pinned to the shard's CPU.
            let (name, shared) = (self.name, self.shared.clone());
            self.spawn(async move { glommio::executor().spawn_blocking(move || shared.start(name)).await });
        }
    }

    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        glommio::spawn_local_into(task, self.task_queue).expect("the queues live as long as the executor").detach();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the process")
    }

    /// If the system has no thread to spare, the calling one does what is queued.
    fn start(self: Arc<Self>, name: &str) {
        let shared = self.clone();
        if thread::Builder::new().name(name.into()).spawn(move || shared.serve(IDLE_TIME)).is_err() {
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
            _ = self.deliveries.send(delivery);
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
