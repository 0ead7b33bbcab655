//! `Link` as TCP gives it: frames come in order, and loss shows only as a stall, a reset or endless silence.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::rc::{Rc, Weak};
use std::task::{Poll, Waker};
use std::time::Duration;

use bytes::Bytes;

use super::network::Net;
use super::scheduler::Process;
use crate::env::{Link, MAX_FRAME_BYTES, Signal};

#[derive(Clone, Copy, Debug)]
pub enum LinkFault {
    /// One direction delivers nothing for this long, and then all.
    Stall(Duration),
    /// Both ends get an error, and each may lose the last of what it was sent.
    Reset,
    /// Nothing more arrives, ever, and neither end is told.
    Silence,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Sender {
    #[default]
    Open,
    /// The receiver learns so at this time.
    Closed(Duration),
    /// Its host lost power. The receiver learns so only by sending to that host when it is back.
    Vanished,
}

/// One direction.
#[derive(Default)]
struct Pipe {
    /// Each with the time from which it can be read.
    frames: RefCell<VecDeque<(Duration, Bytes)>>,
    unread_bytes: Cell<usize>,
    frames_sent: Cell<usize>,
    sender: Cell<Sender>,
    stalled_until: Cell<Duration>,
    /// The receiver has met a cut route, so what waits must be sent again once that heals.
    was_held: Cell<bool>,
    readable: Signal,
    writable: Signal,
}

pub struct Connection {
    net: Rc<Net>,
    ends: [Rc<Process>; 2],
    /// From each end.
    pipes: [Pipe; 2],
    window_bytes: usize,
    is_silent: Cell<bool>,
}

pub struct SimLink {
    connection: Rc<Connection>,
    side: usize,
    /// A send is pending, or was dropped midway.
    is_mid_frame: Cell<bool>,
}

impl Connection {
    pub fn open(net: &Rc<Net>, ends: [Rc<Process>; 2]) -> (Weak<Self>, [SimLink; 2]) {
        let (pipes, window_bytes) = (Default::default(), net.window_bytes.get());
        let connection = Rc::new(Self { net: net.clone(), ends, pipes, window_bytes, is_silent: Cell::new(false) });
        let link = |side| SimLink { connection: connection.clone(), side, is_mid_frame: Cell::new(false) };
        (Rc::downgrade(&connection), [0, 1].map(link))
    }

    pub fn is_open(&self) -> bool {
        self.pipes.iter().all(|pipe| pipe.sender.get() == Sender::Open)
    }

    pub fn joins(&self, one: &str, other: &str) -> bool {
        let hosts = [&*self.ends[0].host, &*self.ends[1].host];
        hosts == [one, other] || hosts == [other, one]
    }

    pub fn frames_from(&self, host: &str) -> usize {
        self.pipes[usize::from(*self.ends[0].host != *host)].frames_sent.get()
    }

    pub fn suffer(&self, fault: LinkFault) {
        let scheduler = &self.net.scheduler;
        match fault {
            LinkFault::Stall(time) => self.pipes[scheduler.below(2)].stalled_until.set(scheduler.now() + time),
            LinkFault::Reset => [0, 1].into_iter().for_each(|side| self.break_off(side, self.closed())),
            LinkFault::Silence => self.is_silent.set(true),
        }
    }

    /// Ends the side of a process that has died, if it has one.
    pub fn lose(&self, process: &Rc<Process>, is_host_on: bool) {
        for side in (0..2).filter(|&side| Rc::ptr_eq(&self.ends[side], process)) {
            self.break_off(side, if is_host_on { self.closed() } else { Sender::Vanished });
        }
    }

    fn closed(&self) -> Sender {
        Sender::Closed(self.net.scheduler.now() + self.net.delay())
    }

    fn break_off(&self, side: usize, how: Sender) {
        let pipe = &self.pipes[side];
        if pipe.sender.get() == Sender::Open {
            let kept = self.net.scheduler.below(pipe.frames.borrow().len() + 1);
            pipe.frames.borrow_mut().truncate(kept);
            self.end(side, how);
        }
    }

    fn end(&self, side: usize, how: Sender) {
        self.pipes[side].sender.set(how);
        self.pipes[side].readable.notify();
        self.pipes[1 - side].writable.notify();
    }

    /// Ready once what `side` sent, due at that time, has reached the other end.
    fn poll_arrival(&self, side: usize, due: Duration, waker: &Waker) -> Poll<()> {
        let (pipe, net, now) = (&self.pipes[side], &self.net, self.net.scheduler.now());
        if self.is_silent.get() {
            return Poll::Pending;
        }
        if net.is_cut(&self.ends[side].host, &self.ends[1 - side].host) {
            pipe.was_held.set(true);
            net.mended.register(waker);
            return Poll::Pending;
        }
        if pipe.was_held.take() {
            pipe.stalled_until.set(now + Duration::from_millis(net.scheduler.below(100) as u64));
        }
        let due = due.max(pipe.stalled_until.get());
        if now < due {
            net.scheduler.wake_at(due, waker);
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    /// Ready once the other end can tell that `side` has gone.
    fn poll_gone(&self, side: usize, waker: &Waker) -> Poll<io::Error> {
        let due = match self.pipes[side].sender.get() {
            Sender::Open => return Poll::Pending,
            Sender::Closed(due) => due,
            Sender::Vanished if !self.net.answers(&self.ends[1 - side].host, &self.ends[side].host) => {
                self.net.mended.register(waker);
                return Poll::Pending;
            }
            Sender::Vanished => match self.pipes[1 - side].frames.borrow().front() {
                Some((due, _)) => *due,
                None => return Poll::Pending,
            },
        };
        self.poll_arrival(side, due, waker).map(|()| io::ErrorKind::ConnectionReset.into())
    }
}

impl SimLink {
    fn put(&self, frame: Bytes) {
        let Connection { net, pipes, .. } = &*self.connection;
        let (outbound, inbound) = (&pipes[self.side], &pipes[1 - self.side]);
        net.scheduler.note(crc32c::crc32c(&frame).into());
        outbound.unread_bytes.update(|bytes| bytes + frame.len());
        outbound.frames_sent.update(|frames| frames + 1);
        if outbound.sender.get() != Sender::Open {
            return;
        }
        outbound.frames.borrow_mut().push_back((net.scheduler.now() + net.delay(), frame));
        outbound.readable.notify();
        if inbound.sender.get() == Sender::Vanished {
            inbound.readable.notify();
        }
    }
}

impl Link for SimLink {
    async fn send(&self, pieces: Vec<Bytes>) -> io::Result<()> {
        assert!(!self.is_mid_frame.replace(true), "a send follows one that is pending, has failed or was dropped");
        let (connection, frame) = (&self.connection, pieces.concat());
        assert!(frame.len() <= MAX_FRAME_BYTES, "a frame of {} bytes", frame.len());
        let pipe = &connection.pipes[self.side];
        poll_fn(|cx| {
            if let Poll::Ready(error) = connection.poll_gone(1 - self.side, cx.waker()) {
                return Poll::Ready(Err(error));
            }
            if pipe.unread_bytes.get() < connection.window_bytes {
                return Poll::Ready(Ok(()));
            }
            pipe.writable.register(cx.waker());
            Poll::Pending
        })
        .await?;
        self.put(frame.into());
        self.is_mid_frame.set(false);
        Ok(())
    }

    fn receive(&self) -> impl Future<Output = io::Result<Bytes>> {
        let (connection, side) = (&self.connection, 1 - self.side);
        let pipe = &connection.pipes[side];
        poll_fn(move |cx| {
            let Some(due) = pipe.frames.borrow().front().map(|(due, _)| *due) else {
                pipe.readable.register(cx.waker());
                return connection.poll_gone(side, cx.waker()).map(Err);
            };
            connection.poll_arrival(side, due, cx.waker()).map(|()| {
                let (_, frame) = pipe.frames.borrow_mut().pop_front().unwrap();
                pipe.unread_bytes.update(|bytes| bytes - frame.len());
                pipe.writable.notify();
                Ok(frame)
            })
        })
    }
}

impl Drop for SimLink {
    fn drop(&mut self) {
        if self.connection.pipes[self.side].sender.get() == Sender::Open {
            self.connection.end(self.side, self.connection.closed());
        }
    }
}
