//! Tells a shard's tasks when their sockets are ready, through polls on the ring.
//!
//! The poll for reading stays armed where the kernel allows it. A socket is seldom full, so that for writing fires once.

use std::cell::Cell;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::rc::Rc;
use std::task::Waker;

use io_uring::types::{Fd, Timespec};
use io_uring::{opcode, squeue};

use super::reactor::{self, Completion, Kernel, Token};

/// POLLERR alone is a notification of MSG_ZEROCOPY. A connection that fails also hangs up.
const ENDED: u32 = (libc::POLLRDHUP | libc::POLLHUP) as u32;
/// Many kernels end any poll at once on a socket whose peer has closed its half. Its writer tries this often instead.
static WRITE_PAUSE: Timespec = Timespec::new().nsec(10_000_000);

#[derive(Default)]
struct State {
    /// A read would find nothing, and an event will say when that changes.
    is_drained: Cell<bool>,
    /// No further event comes, so only reads can find the end.
    has_ended: Cell<bool>,
    /// A poll for writing has ended for the peer's close, though there was no room.
    must_pause: Cell<bool>,
    reader: Side,
    writer: Side,
}

#[derive(Default)]
struct Side {
    poll: Cell<Option<Token>>,
    waker: Cell<Option<Waker>>,
}

/// The polls of one socket, on the thread that uses it.
#[derive(Default)]
pub struct Watch(Rc<State>);

impl Watch {
    pub fn is_drained(&self) -> bool {
        self.0.is_drained.get()
    }

    /// A read has given less than it had room for, so the next can wait for an event instead of failing first.
    pub fn note_short_read(&self) {
        self.0.is_drained.set(!self.0.has_ended.get());
    }

    pub fn wake_to_read(&self, socket: BorrowedFd, waker: &Waker) {
        self.0.is_drained.set(true);
        if self.0.reader.needs_poll_for(waker) {
            let (state, stays) = (self.0.clone(), reactor::current().kernel() == Kernel::Recent);
            self.0.reader.arm(poll(socket, libc::POLLIN | libc::POLLRDHUP, stays), move |event| {
                state.has_ended.update(|has_ended| has_ended || event.outcome().is_ok_and(|it| it & ENDED != 0));
                state.is_drained.set(false);
                state.reader.wake(event);
            });
        }
    }

    pub fn wake_to_write(&self, socket: BorrowedFd, waker: &Waker) {
        if self.0.writer.needs_poll_for(waker) {
            let state = self.0.clone();
            let wait = match self.0.must_pause.take() {
                true => opcode::Timeout::new(&raw const WRITE_PAUSE).build(),
                false => poll(socket, libc::POLLOUT, false),
            };
            self.0.writer.arm(wait, move |event| {
                let is_only_the_end = |events| events & libc::POLLOUT as u32 == 0 && events & ENDED != 0;
                state.must_pause.set(event.outcome().is_ok_and(is_only_the_end));
                state.writer.wake(event);
            });
        }
    }
}

impl Drop for Watch {
    /// A poll keeps its socket open.
    fn drop(&mut self) {
        for side in [&self.0.reader, &self.0.writer] {
            side.waker.take();
            side.poll.take().into_iter().for_each(|poll| reactor::current().cancel(poll));
        }
    }
}

impl Side {
    fn needs_poll_for(&self, waker: &Waker) -> bool {
        self.waker.set(Some(self.waker.take().filter(|known| known.will_wake(waker)).unwrap_or_else(|| waker.clone())));
        self.poll.get().is_none()
    }

    fn arm(&self, wait: squeue::Entry, listener: impl Fn(Completion) + 'static) {
        // SAFETY: it refers to no memory but a static. If the descriptor is closed before a poll is submitted, the
        // cancellation follows at once, and whatever had that number meanwhile was only looked at.
        self.poll.set(Some(unsafe { reactor::current().listen(wait, listener) }));
    }

    /// A poll that has ended, for whatever reason, is armed again when its task next finds the socket not ready.
    fn wake(&self, event: Completion) {
        if event.is_last() {
            self.poll.set(None);
        }
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

/// A socket that is ready already gets its event at once.
fn poll(socket: BorrowedFd, events: libc::c_short, stays: bool) -> squeue::Entry {
    opcode::PollAdd::new(Fd(socket.as_raw_fd()), events as u32).multi(stays).build()
}
