//! Tells a shard's tasks when their sockets are ready, through one epoll set that the reactor waits for.
//!
//! glommio would arm a poll on the ring after every read, and each one that fires interrupts the shard, however busy
//! it is. Here a socket is registered once, and a turn of the reactor collects all events with one call.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, RawFd};
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

use futures_lite::AsyncReadExt;
use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use slab::Slab;

/// Any more are collected in the next turn.
const EVENTS_PER_TURN: usize = 1024;

thread_local! {
    static SET: Cell<Option<&'static Set>> = const { Cell::new(None) };
}

struct Set {
    poll: RefCell<Poll>,
    sockets: RefCell<Slab<Rc<State>>>,
}

#[derive(Default)]
struct State {
    /// A read would find nothing, and an event will say when that changes.
    is_drained: Cell<bool>,
    /// No further event comes, so only reads can find the end.
    has_ended: Cell<bool>,
    reader: Cell<Option<Waker>>,
    writer: Cell<Option<Waker>>,
}

/// Gives this thread its set. The future must then run on the thread's executor for as long as there are sockets.
pub fn open() -> io::Result<impl Future<Output = ()>> {
    let set = &*Box::leak(Box::new(Set { poll: RefCell::new(Poll::new()?), sockets: RefCell::default() }));
    SET.set(Some(set));
    Ok(set.dispatch_forever())
}

impl Set {
    async fn dispatch_forever(&self) {
        let (mut events, descriptor) = (Events::with_capacity(EVENTS_PER_TURN), self.poll.borrow().as_raw_fd());
        loop {
            until_readable(descriptor).await;
            match self.poll.borrow_mut().poll(&mut events, Some(Duration::ZERO)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                polled => polled.expect("the set is open"),
            }
            let sockets = self.sockets.borrow();
            events.iter().for_each(|event| sockets[event.token().0].note(event));
        }
    }
}

/// glommio polls no descriptor but a socket's. A new stream waits for its descriptor before its first read, and that
/// read fails, since this is no socket.
async fn until_readable(descriptor: RawFd) {
    // SAFETY: the descriptor is open for good, and the stream is never dropped, so it does not close it. After the
    // failed read it owns no memory.
    let mut stream = ManuallyDrop::new(unsafe { glommio::net::TcpStream::from_raw_fd(descriptor) });
    _ = stream.read(&mut [0]).await;
}

impl State {
    fn note(&self, event: &Event) {
        self.has_ended.update(|has_ended| has_ended || event.is_read_closed() || event.is_error());
        if event.is_readable() || self.has_ended.get() {
            self.is_drained.set(false);
            self.reader.take().into_iter().for_each(Waker::wake);
        }
        if event.is_writable() || event.is_write_closed() || event.is_error() {
            self.writer.take().into_iter().for_each(Waker::wake);
        }
    }
}

/// A socket's place in its thread's set, which it takes when it first has to wait.
#[derive(Default)]
pub struct Watch {
    state: Rc<State>,
    place: Option<(&'static Set, usize)>,
}

impl Watch {
    pub fn is_drained(&self) -> bool {
        self.state.is_drained.get()
    }

    /// A read has given less than it had room for, so the next can wait for an event instead of failing first.
    pub fn note_short_read(&self) {
        self.state.is_drained.set(!self.state.has_ended.get());
    }

    pub fn wake_to_read(&mut self, socket: BorrowedFd, waker: &Waker) -> io::Result<()> {
        self.state.is_drained.set(true);
        keep(&self.state.reader, waker);
        self.join(socket)
    }

    /// A write must just have found no room, or no event follows.
    pub fn wake_to_write(&mut self, socket: BorrowedFd, waker: &Waker) -> io::Result<()> {
        keep(&self.state.writer, waker);
        self.join(socket)
    }

    /// A socket that is ready already gets its event at once.
    fn join(&mut self, socket: BorrowedFd) -> io::Result<()> {
        if self.place.is_none() {
            let set = SET.get().expect("a thread with sockets has a set");
            let (mut sockets, both) = (set.sockets.borrow_mut(), Interest::READABLE | Interest::WRITABLE);
            let token = Token(sockets.vacant_key());
            set.poll.borrow().registry().register(&mut SourceFd(&socket.as_raw_fd()), token, both)?;
            self.place = Some((set, sockets.insert(self.state.clone())));
        }
        Ok(())
    }

    /// Must come before the socket is closed. Closing does not end its events while another descriptor has it.
    pub fn leave(&mut self, socket: BorrowedFd) {
        if let Some((set, key)) = self.place.take() {
            let left = set.poll.borrow().registry().deregister(&mut SourceFd(&socket.as_raw_fd()));
            left.expect("the socket is open and in the set");
            set.sockets.borrow_mut().remove(key);
        }
    }
}

fn keep(slot: &Cell<Option<Waker>>, waker: &Waker) {
    slot.set(Some(slot.take().filter(|known| known.will_wake(waker)).unwrap_or_else(|| waker.clone())));
}
