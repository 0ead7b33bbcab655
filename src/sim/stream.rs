//! `Stream` as TCP gives it. Bytes come in order, but cut and joined anywhere, and a full window holds the sender up.
//! Loss shows only as a stall, a reset or endless silence.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};

use super::network::Net;
use super::scheduler::Process;
use crate::env::{Signal, Stream};
use crate::net::{Frames, PeerLink, Socket};

pub type SimLink = PeerLink<SimStream>;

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
    packets: RefCell<VecDeque<(Duration, Bytes)>>,
    unread_bytes: Cell<usize>,
    /// Writes that were taken to their end. A link makes one for each frame.
    frames_sent: Cell<usize>,
    is_reset: Cell<bool>,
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

/// The last clone to go closes it.
#[derive(Clone)]
pub struct SimStream(Rc<End>);

struct End {
    connection: Rc<Connection>,
    side: usize,
}

impl Connection {
    pub fn open(net: &Rc<Net>, ends: [Rc<Process>; 2]) -> (Weak<Self>, [SimStream; 2]) {
        let (pipes, window_bytes) = (Default::default(), net.window_bytes.get());
        let connection = Rc::new(Self { net: net.clone(), ends, pipes, window_bytes, is_silent: Cell::new(false) });
        let end = |side| SimStream(Rc::new(End { connection: connection.clone(), side }));
        (Rc::downgrade(&connection), [0, 1].map(end))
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
            let kept = self.net.scheduler.below(pipe.packets.borrow().len() + 1);
            pipe.packets.borrow_mut().truncate(kept);
            pipe.is_reset.set(true);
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
            Sender::Vanished => match self.pipes[1 - side].packets.borrow().front() {
                Some((due, _)) => *due,
                None => return Poll::Pending,
            },
        };
        self.poll_arrival(side, due, waker).map(|()| io::ErrorKind::ConnectionReset.into())
    }
}

impl SimStream {
    pub fn into_link(self) -> SimLink {
        PeerLink::new(Socket::new(self), Frames::new(0))
    }
}

impl End {
    fn put(&self, mut bytes: Bytes) {
        let Connection { net, pipes, .. } = &*self.connection;
        let (outbound, inbound, scheduler) = (&pipes[self.side], &pipes[1 - self.side], &net.scheduler);
        scheduler.note(crc32c::crc32c(&bytes).into());
        outbound.unread_bytes.update(|unread| unread + bytes.len());
        if outbound.sender.get() != Sender::Open {
            return;
        }
        while !bytes.is_empty() {
            // The cuts that are hardest to get right are those within a size prefix.
            let len = match scheduler.below(32) {
                0 => 1 + scheduler.below(bytes.len().min(4)),
                1 | 2 => 1 + scheduler.below(bytes.len()),
                _ => bytes.len(),
            };
            outbound.packets.borrow_mut().push_back((scheduler.now() + net.delay(), bytes.split_to(len)));
        }
        outbound.readable.notify();
        if inbound.sender.get() == Sender::Vanished {
            inbound.readable.notify();
        }
    }

    fn close(&self) {
        if self.connection.pipes[self.side].sender.get() == Sender::Open {
            self.connection.end(self.side, self.connection.closed());
        }
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.close();
    }
}

impl Stream for SimStream {
    type Released = Self;

    fn adopt(released: Self) -> Self {
        released
    }

    fn release(&mut self) -> io::Result<Self> {
        Ok(self.clone())
    }

    fn poll_receive(&mut self, cx: &Context<'_>, into: &mut impl BufMut) -> Poll<io::Result<usize>> {
        let (connection, side) = (&self.0.connection, 1 - self.0.side);
        let pipe = &connection.pipes[side];
        let Some(due) = pipe.packets.borrow().front().map(|(due, _)| *due) else {
            pipe.readable.register(cx.waker());
            let error = ready!(connection.poll_gone(side, cx.waker()));
            return Poll::Ready(if pipe.is_reset.get() { Err(error) } else { Ok(0) });
        };
        ready!(connection.poll_arrival(side, due, cx.waker()));
        let (mut packets, now, room) =
            (pipe.packets.borrow_mut(), connection.net.scheduler.now(), into.remaining_mut());
        while into.has_remaining_mut()
            && let Some((_, packet)) = packets.front_mut().filter(|(due, _)| *due <= now)
        {
            let len = packet.len().min(into.remaining_mut());
            into.put_slice(&packet[..len]);
            packet.advance(len);
            packets.pop_front_if(|(_, packet)| packet.is_empty());
        }
        let received = room - into.remaining_mut();
        pipe.unread_bytes.update(|unread| unread - received);
        pipe.writable.notify();
        Poll::Ready(Ok(received))
    }

    fn poll_write(&mut self, cx: &Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let End { connection, side } = &*self.0;
        if let Poll::Ready(error) = connection.poll_gone(1 - side, cx.waker()) {
            return Poll::Ready(Err(error));
        }
        let pipe = &connection.pipes[*side];
        let room = connection.window_bytes - pipe.unread_bytes.get();
        if room == 0 {
            pipe.writable.register(cx.waker());
            return Poll::Pending;
        }
        let offered = slices.iter().map(|slice| slice.len()).sum();
        let (mut bytes, len) = (Vec::with_capacity(room.min(offered)), room.min(offered));
        slices.iter().for_each(|slice| bytes.extend_from_slice(&slice[..slice.len().min(len - bytes.len())]));
        pipe.frames_sent.update(|frames| frames + usize::from(len == offered));
        self.0.put(bytes.into());
        Poll::Ready(Ok(len))
    }

    fn shut_down(&self, _: Shutdown) -> io::Result<()> {
        self.0.close();
        Ok(())
    }
}
