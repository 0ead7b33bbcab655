//! How another thread wakes a task. It makes a system call only if the task's shard is asleep.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, fence};

use concurrent_queue::ConcurrentQueue;
use io_uring::opcode;
use io_uring::types::Fd;

use super::tasks::Task;
use super::{Completion, Kernel, Reactor};

pub struct Doorbell {
    /// A task is here once at most.
    woken: ConcurrentQueue<Arc<Task>>,
    is_asleep: AtomicBool,
    event: OwnedFd,
}

impl Doorbell {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call takes no memory.
        let event = match unsafe { libc::eventfd(0, libc::EFD_NONBLOCK | libc::EFD_CLOEXEC) } {
            -1 => return Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new, and nothing else knows of it.
            descriptor => unsafe { OwnedFd::from_raw_fd(descriptor) },
        };
        Ok(Self { woken: ConcurrentQueue::unbounded(), is_asleep: AtomicBool::new(false), event })
    }

    pub fn ring(&self, task: Arc<Task>) {
        assert!(self.woken.push(task).is_ok(), "the queue is never closed");
        // With the fence in `fall_asleep`, either this sees the flag or that sees the task.
        fence(SeqCst);
        if self.is_asleep.load(Relaxed) && self.is_asleep.swap(false, Relaxed) {
            // SAFETY: the descriptor is open. The count cannot reach its limit of 2^64, so the call does not fail.
            unsafe { libc::eventfd_write(self.event.as_raw_fd(), 1) };
        }
    }

    /// Says whether the shard may sleep.
    pub fn fall_asleep(&self) -> bool {
        self.is_asleep.store(true, Relaxed);
        fence(SeqCst);
        self.woken.is_empty()
    }

    pub fn wake_up(&self) {
        self.is_asleep.store(false, Relaxed);
    }

    pub fn answer(&self) {
        self.woken.try_iter().for_each(Task::wake_at_home);
    }
}

impl Reactor {
    /// A poll that stays armed fires for each write, so the count is read only when one has ended.
    pub(super) fn listen_to_doorbell(&'static self) {
        let event = self.doorbell.event.as_raw_fd();
        // SAFETY: the descriptor is open, and the call writes only the number that it is given.
        unsafe { libc::eventfd_read(event, &mut 0) };
        let poll = opcode::PollAdd::new(Fd(event), libc::POLLIN as u32).multi(self.kernel() == Kernel::Recent);
        let listener = move |done: Completion| {
            if done.is_last() {
                self.listen_to_doorbell();
            }
        };
        // SAFETY: a poll refers to no memory, and the descriptor is never closed.
        unsafe { self.listen(poll.build(), listener) };
    }
}
