//! What each socket has been lent, and the bounds on that. An account outlives its connection until all is back.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::notified::{self, Notification};
use super::options::send_queue;
use super::run::Size;
use super::{History, PAGES_PER_SHARD, Path};

/// A closed socket would keep its pages for as long as its peer pleases. After this time it is reset.
pub const LAST_READ_TIME: Duration = Duration::from_secs(10);
/// A stalled connection leaves room for the others.
const CONNECTIONS_AT_MOST_HELD: usize = 4;
const MIN_PAGES_PER_CONNECTION: usize = 8;
const DISCARD_LEN: usize = 16 << 20;

thread_local! {
    static LENT_PAGES: Cell<usize> = const { Cell::new(0) };
    /// Each is of an open connection, or has a page out.
    static WATCHED: RefCell<Vec<Rc<RefCell<Account>>>> = const { RefCell::new(Vec::new()) };
}

pub struct Account {
    socket: Rc<TcpStream>,
    history: History,
    notified: VecDeque<NotifiedSend>,
    /// Pages, each lot with the count of bytes sent up to its end.
    spliced: VecDeque<(u64, usize)>,
    pages: usize,
    sent: u64,
    reset_at: Option<Instant>,
    is_closed: bool,
    is_watched: bool,
}

struct NotifiedSend {
    number: u32,
    size: Size,
    _kept: Vec<Bytes>,
}

impl Account {
    pub fn open(socket: Rc<TcpStream>, history: History) -> Rc<RefCell<Self>> {
        Rc::new(RefCell::new(Self {
            socket,
            history,
            notified: VecDeque::new(),
            spliced: VecDeque::new(),
            pages: 0,
            sent: 0,
            reset_at: None,
            is_closed: false,
            is_watched: false,
        }))
    }

    pub fn history(&self) -> History {
        self.history
    }

    pub fn is_empty(&self) -> bool {
        self.notified.is_empty() && self.spliced.is_empty()
    }

    pub fn spare_pages(&self) -> usize {
        let of_shard = PAGES_PER_SHARD.load(Relaxed).saturating_sub(LENT_PAGES.get());
        of_shard.min(pages_per_connection().saturating_sub(self.pages))
    }

    pub fn note_copied(&mut self, len: usize) {
        self.sent += len as u64;
    }

    pub fn note_lent(&mut self, size: Size, kept: Vec<Bytes>) {
        self.sent += size.len as u64;
        self.pages += size.pages;
        LENT_PAGES.set(LENT_PAGES.get() + size.pages);
        Path::Copy.count(size.len - size.lent_len);
        if self.history.path == Path::Notified {
            self.notified.push_back(NotifiedSend { number: self.history.next_number, size, _kept: kept });
            self.history.next_number = self.history.next_number.wrapping_add(1);
        } else if size.pages > 0 {
            self.spliced.push_back((self.sent, size.pages));
            Path::Splice.count(size.lent_len);
        }
    }

    pub fn settle(&mut self) {
        self.settle_notified();
        if !self.spliced.is_empty() {
            self.make_room();
        }
    }

    pub fn settle_notified(&mut self) {
        while !self.notified.is_empty()
            && let Some(notification) = notified::next_notification(&self.socket)
        {
            self.on_notification(notification);
        }
    }

    pub fn on_notification(&mut self, notification: Notification) {
        // They need not come in order.
        while let Some(at) = self.notified.iter().position(|send| notification.covers(send.number)) {
            let Size { lent_len, pages, .. } = self.notified.remove(at).expect("it was just found").size;
            (if notification.was_copied { Path::Copy } else { Path::Notified }).count(lent_len);
            self.take_back(pages);
        }
        if notification.was_copied {
            self.history.path = Path::Copy;
        }
    }

    /// Takes back the spliced pages that the peer has read, and gives the socket's free room.
    pub fn make_room(&mut self) -> usize {
        let (capacity, queued) = send_queue(&self.socket);
        let acknowledged = self.sent.saturating_sub(queued as u64);
        // In this order, so that bytes which arrive between the two questions count as unread.
        if self.spliced.front().is_some_and(|&(end, _)| end <= acknowledged)
            && let Some(Ok(unread)) = self.history.local_peer.map(|peer| peer.unread_bytes())
        {
            let read = acknowledged.saturating_sub(unread.unwrap_or(0).into());
            while let Some((_, pages)) = self.spliced.pop_front_if(|&mut (end, _)| end <= read) {
                self.take_back(pages);
            }
        }
        capacity.saturating_sub(queued)
    }

    fn take_back(&mut self, pages: usize) {
        self.pages -= pages;
        LENT_PAGES.set(LENT_PAGES.get() - pages);
    }
}

fn pages_per_connection() -> usize {
    (PAGES_PER_SHARD.load(Relaxed) / CONNECTIONS_AT_MOST_HELD).max(MIN_PAGES_PER_CONNECTION)
}

/// Keeps an account, and so its socket and what that was lent, until it is empty.
pub fn watch(shared: &Rc<RefCell<Account>>, account: &mut Account) {
    if !std::mem::replace(&mut account.is_watched, true) {
        WATCHED.with_borrow_mut(|watched| watched.push(shared.clone()));
    }
}

/// With pages out, the descriptor stays open to tell when they are back. Another host sees the close at once. A peer on
/// this one sees it after it has read them, since the kernel tells nothing of the queue of a connection that has ended.
pub fn close(shared: &Rc<RefCell<Account>>) {
    let mut account = shared.borrow_mut();
    account.is_closed = true;
    account.settle();
    if !account.notified.is_empty() {
        _ = account.socket.shutdown(Shutdown::Both);
        account.reset_at = Some(Instant::now() + LAST_READ_TIME);
    } else if account.is_empty() && account.is_watched {
        WATCHED.with_borrow_mut(|watched| watched.retain(|other| !Rc::ptr_eq(other, shared)));
    }
}

/// Takes back what idle and closed connections are done with. Call it now and then.
pub fn settle_all(now: Instant) {
    WATCHED.with_borrow_mut(|watched| {
        watched.retain(|account| {
            let mut account = account.borrow_mut();
            if account.reset_at.take_if(|at| *at <= now).is_some() {
                reset(&account.socket);
            } else if account.is_closed {
                discard_input(&account.socket);
            }
            account.settle();
            account.is_watched = !account.is_empty();
            account.is_watched
        });
    });
}

/// A peer that is stuck in a write would never come to read its pages.
fn discard_input(socket: &TcpStream) {
    // SAFETY: with MSG_TRUNC, a TCP socket drops the bytes and writes to no memory.
    unsafe { libc::recv(socket.as_raw_fd(), std::ptr::null_mut(), DISCARD_LEN, libc::MSG_TRUNC | libc::MSG_DONTWAIT) };
}

/// Drops all that is queued. Unlike a close, it leaves the notifications for packets that a device still has.
fn reset(socket: &TcpStream) {
    let nobody = libc::sockaddr { sa_family: libc::AF_UNSPEC as _, sa_data: [0; 14] };
    // SAFETY: the call reads only that address.
    unsafe { libc::connect(socket.as_raw_fd(), &raw const nobody, size_of_val(&nobody) as libc::socklen_t) };
}
