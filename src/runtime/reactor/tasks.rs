//! Tasks on glommio's queues, each behind a waker of ours.
//!
//! That waker counts the runnable tasks, which glommio cannot tell. Any thread may use it. glommio's own never leaves
//! its thread, since glommio frees a task wrongly when another drops the last one.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::future::LocalBoxFuture;
use glommio::{Latency, Shares, TaskQueueHandle};
use slab::Slab;

use super::doorbell::Doorbell;
use super::{Reactor, current, try_current};
use crate::env::Priority;

pub struct Task {
    home: &'static Doorbell,
    key: usize,
    /// Only its own thread touches this. It stays set once the task has ended, so that late wakes do nothing.
    is_queued: AtomicBool,
    is_at_doorbell: AtomicBool,
}

/// A task's one waker, with what it wakes.
pub struct Handle {
    task: Arc<Task>,
    waker: Waker,
}

pub struct Tasks {
    control: TaskQueueHandle,
    data: TaskQueueHandle,
    background: TaskQueueHandle,
    /// glommio's waker for each task that it has polled.
    wakers: RefCell<Slab<Option<Waker>>>,
    runnable: Cell<usize>,
    /// What the running task has asked for.
    next_priority: Cell<Option<Priority>>,
}

impl Tasks {
    /// Must be called inside the executor.
    pub fn new() -> Self {
        // A queue that asks for low latency would arm a preemption timer.
        let queue =
            |shares, name| glommio::executor().create_task_queue(Shares::Static(shares), Latency::NotImportant, name);
        Self {
            control: queue(1000, "control"),
            data: queue(500, "data"),
            background: queue(50, "background"),
            wakers: RefCell::default(),
            runnable: Cell::new(0),
            next_priority: Cell::new(None),
        }
    }

    pub fn are_idle(&self) -> bool {
        self.runnable.get() == 0
    }

    fn queue_of(&self, priority: Priority) -> TaskQueueHandle {
        match priority {
            Priority::Control => self.control,
            Priority::Data => self.data,
            Priority::Background => self.background,
        }
    }

    fn set_queued(&self, task: &Task, is_queued: bool) -> bool {
        let changes = task.is_queued.load(Relaxed) != is_queued;
        if changes {
            task.is_queued.store(is_queued, Relaxed);
            self.runnable.update(|count| if is_queued { count + 1 } else { count - 1 });
        }
        changes
    }

    fn wake(&self, task: &Task) {
        if self.set_queued(task, true) {
            self.wakers.borrow()[task.key].as_ref().expect("a task is queued until its first poll").wake_by_ref();
        }
    }
}

impl Task {
    pub fn wake_at_home(self: Arc<Self>) {
        // An exchange, so that what a thread wrote before it found the flag set is seen too.
        self.is_at_doorbell.swap(false, AcqRel);
        current().tasks.wake(&self);
    }
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        match try_current().filter(|reactor| std::ptr::eq(reactor.doorbell, self.home)) {
            Some(reactor) => reactor.tasks.wake(self),
            None if self.is_at_doorbell.swap(true, AcqRel) => {}
            None => self.home.ring(self.clone()),
        }
    }
}

impl Handle {
    pub fn is_runnable(&self) -> bool {
        self.task.is_queued.load(Relaxed)
    }
}

impl Reactor {
    pub fn spawn(&'static self, priority: Priority, future: LocalBoxFuture<'static, ()>) {
        self.schedule(priority, self.enlist(), future);
    }

    /// Moves the running task to another priority, from its next poll on.
    pub fn change_priority(&self, priority: Priority) {
        self.tasks.next_priority.set(Some(priority));
    }

    fn schedule(&'static self, priority: Priority, handle: Handle, future: LocalBoxFuture<'static, ()>) {
        let mut held = Some((handle, future));
        let driver = poll_fn(move |cx| {
            let (handle, mut future) = held.take().expect("a future ends once");
            let poll = self.poll_task(&handle, cx, future.as_mut());
            match (poll, self.tasks.next_priority.take().filter(|&next| next != priority)) {
                (Poll::Ready(()), _) => {
                    // What it holds may wake tasks as it goes, so this comes before they are counted.
                    drop(future);
                    self.retire(&handle);
                }
                (Poll::Pending, None) => held = Some((handle, future)),
                (Poll::Pending, Some(next)) => {
                    self.tasks.set_queued(&handle.task, true);
                    self.tasks.wakers.borrow_mut()[handle.task.key] = None;
                    self.schedule(next, handle, future);
                }
            }
            self.after_poll();
            if held.is_some() { Poll::Pending } else { Poll::Ready(()) }
        });
        #[expect(clippy::disallowed_methods, reason = "the one place that counts what it spawns")]
        let spawned = glommio::spawn_local_into(driver, self.tasks.queue_of(priority));
        spawned.expect("the queues live as long as the executor").detach();
    }

    /// A new task, which counts as runnable.
    pub(super) fn enlist(&self) -> Handle {
        let key = self.tasks.wakers.borrow_mut().insert(None);
        let task = Arc::new(Task { home: self.doorbell, key, is_queued: false.into(), is_at_doorbell: false.into() });
        self.tasks.set_queued(&task, true);
        Handle { waker: task.clone().into(), task }
    }

    pub(super) fn poll_task<F: Future + ?Sized>(
        &self,
        handle: &Handle,
        cx: &Context<'_>,
        future: Pin<&mut F>,
    ) -> Poll<F::Output> {
        self.tasks.wakers.borrow_mut()[handle.task.key].get_or_insert_with(|| cx.waker().clone());
        self.tasks.set_queued(&handle.task, false);
        future.poll(&mut Context::from_waker(&handle.waker))
    }

    pub(super) fn retire(&self, handle: &Handle) {
        self.tasks.set_queued(&handle.task, false);
        handle.task.is_queued.store(true, Relaxed);
        self.tasks.wakers.borrow_mut().remove(handle.task.key);
    }
}

/// Makes glommio charge the running queue for its time, and choose again by shares. One poll marks the queue.
pub fn choose_priority_again() {
    let executor = glommio::executor();
    _ = pin!(executor.yield_task_queue_now()).poll(&mut Context::from_waker(Waker::noop()));
}
