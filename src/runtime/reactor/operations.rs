//! What is under way on the ring. A slot keeps all that the kernel may touch until its last completion.

use std::cell::{Cell, RefCell};
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use io_uring::{cqueue, opcode, squeue};
use slab::Slab;

use super::Reactor;

/// For entries whose outcome nobody needs.
const UNHEARD: u64 = u64::MAX;

/// A slot's key, below a serial number that keeps a late cancellation from hitting the slot's next user.
#[derive(Clone, Copy)]
pub struct Token(u64);

#[derive(Clone, Copy)]
pub struct Completion {
    result: i32,
    flags: u32,
}

impl Completion {
    pub fn outcome(self) -> io::Result<u32> {
        u32::try_from(self.result).map_err(|_| io::Error::from_raw_os_error(-self.result))
    }

    pub fn is_last(self) -> bool {
        !cqueue::more(self.flags)
    }
}

enum Slot {
    Awaited(Waker),
    Done(Completion),
    Heard(Rc<dyn Fn(Completion)>),
}

#[derive(Default)]
pub struct Operations {
    slots: RefCell<Slab<Slot>>,
    serial: Cell<u32>,
}

impl Token {
    fn key(self) -> usize {
        self.0 as u32 as usize
    }
}

impl Operations {
    fn open(&self, slot: Slot) -> Token {
        self.serial.update(|serial| serial.wrapping_add(1));
        Token(u64::from(self.serial.get()) << 32 | self.slots.borrow_mut().insert(slot) as u64)
    }

    pub fn complete(&self, entry: &cqueue::Entry) {
        if entry.user_data() == UNHEARD {
            return;
        }
        let (key, done) = (Token(entry.user_data()).key(), Completion { result: entry.result(), flags: entry.flags() });
        let mut slots = self.slots.borrow_mut();
        let slot = match &slots[key] {
            Slot::Heard(listener) if !done.is_last() => Slot::Heard(listener.clone()),
            Slot::Heard(_) => slots.remove(key),
            _ => std::mem::replace(&mut slots[key], Slot::Done(done)),
        };
        // A listener, or what it drops, may start operations.
        drop(slots);
        match slot {
            Slot::Awaited(waker) => waker.wake(),
            Slot::Heard(listener) => listener(done),
            Slot::Done(_) => unreachable!("an awaited operation completes once"),
        }
    }
}

impl Reactor {
    /// Starts an operation that completes once. `finish` gets its outcome even if the future has been dropped.
    ///
    /// # Safety
    /// What the entry refers to must stay valid, and in its place, until `finish` is called.
    pub unsafe fn perform<T, F>(&'static self, entry: squeue::Entry, finish: F) -> impl Future<Output = T>
    where
        F: FnOnce(io::Result<u32>) -> T + Unpin + 'static,
    {
        let token = self.operations.open(Slot::Awaited(Waker::noop().clone()));
        // SAFETY: `finish` is called only after the completion, and not dropped before.
        unsafe { self.ring.push(entry.user_data(token.0)) };
        Operation { slots: &self.operations.slots, key: token.key(), finish: Some(finish) }
    }

    /// Starts an operation, and tells `listener` of each of its completions.
    ///
    /// # Safety
    /// What the entry refers to must stay valid, and in its place, for as long as `listener` lives.
    pub unsafe fn listen(&self, entry: squeue::Entry, listener: impl Fn(Completion) + 'static) -> Token {
        let token = self.operations.open(Slot::Heard(Rc::new(listener)));
        // SAFETY: the slot keeps the listener until the last completion.
        unsafe { self.ring.push(entry.user_data(token.0)) };
        token
    }

    /// The operation still has its last completion.
    pub fn cancel(&self, token: Token) {
        // SAFETY: a cancellation refers to no memory.
        unsafe { self.ring.push(opcode::AsyncCancel::new(token.0).build().user_data(UNHEARD)) };
    }
}

struct Operation<T, F: FnOnce(io::Result<u32>) -> T + 'static> {
    slots: &'static RefCell<Slab<Slot>>,
    key: usize,
    finish: Option<F>,
}

impl<T, F: FnOnce(io::Result<u32>) -> T + Unpin> Future for Operation<T, F> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let mut slots = self.slots.borrow_mut();
        let done = match &mut slots[self.key] {
            Slot::Done(done) => *done,
            Slot::Awaited(waker) => {
                waker.clone_from(cx.waker());
                return Poll::Pending;
            }
            Slot::Heard(_) => unreachable!("only a dropped future leaves a listener"),
        };
        slots.remove(self.key);
        drop(slots);
        Poll::Ready(self.finish.take().expect("a future ends once")(done.outcome()))
    }
}

impl<T, F: FnOnce(io::Result<u32>) -> T + 'static> Drop for Operation<T, F> {
    fn drop(&mut self) {
        let Some(finish) = self.finish.take() else { return };
        let finish = Cell::new(Some(finish));
        let listener = move |done: Completion| drop(finish.take().map(|finish| finish(done.outcome())));
        let mut slots = self.slots.borrow_mut();
        let Slot::Done(done) = slots[self.key] else {
            slots[self.key] = Slot::Heard(Rc::new(listener));
            return;
        };
        slots.remove(self.key);
        drop(slots);
        listener(done);
    }
}
