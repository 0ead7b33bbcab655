//! Lends the pages of large batches to sockets, so that the kernel need not copy them.
//!
//! To another host that is MSG_ZEROCOPY, which takes any memory and says when it is done with it. The kernel copies
//! such pages after all once they come back into its own stack, as on loopback and veth, and that costs more than a
//! plain send. So a peer in this network namespace gets `vmsplice`, on pages of the cache that are never written again.
//! Reads from disk are not in those: their checksum has just warmed them, and a fresh page for each would cost as much
//! as the copy. A peer behind a veth gets copies, since nothing would bound the pages that it keeps alive.

mod account;
mod local_peer;
mod local_rate;
mod notified;
mod options;
mod run;
mod splice;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind, IoSlice};
use std::net::TcpStream;
use std::rc::Rc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use socket2::SockRef;

use self::account::Account;
pub use self::account::settle_all;
use self::local_peer::LocalPeer;
use self::run::Run;
use super::pages;
use super::wire::Wire;
use crate::env::Unsent;
use crate::metrics::{Sheet, families};

/// Less is cheaper to copy.
pub const MIN_LEN: usize = 64 << 10;
/// The most that one call lends. It is what a pipe holds, and all that is offered counts against the memlock limit.
const MAX_LEN: usize = 1 << 20;

/// A peer on this host charges lent pages more to its receive buffer, and a tiny one then drops most packets.
const MIN_WINDOW: usize = 12 << 10;

/// How many huge pages one shard's sockets may keep alive. With none, every send copies.
static PAGES_PER_SHARD: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static SENT_BYTES: [Cell<u64>; 4] = const { [const { Cell::new(0) }; 4] };
}

/// Call it before the shards start. It says whether there are huge pages, without which sends on this host copy.
pub fn enable(shards: usize, shard_memory: usize) -> bool {
    PAGES_PER_SHARD.store(shard_memory / 8 / pages::PAGE, Relaxed);
    local_peer::warm_up();
    pages::reserve(shards, shard_memory)
}

/// How bytes get into a socket.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Path {
    Copy,
    Notified,
    Splice,
    Tls,
}

impl Path {
    pub fn count(self, len: usize) {
        SENT_BYTES.with(|sent| sent[self as usize].update(|total| total + len as u64));
    }

    fn total(self) -> u64 {
        SENT_BYTES.with(|sent| sent[self as usize].get())
    }
}

pub fn report(sheet: &mut Sheet) {
    use Path::*;
    for (path, name) in [(Copy, "copy"), (Notified, "msg_zerocopy"), (Splice, "vmsplice"), (Tls, "tls")] {
        sheet.add(&families::SOCKET_SENT_BYTES, [name], path.total());
    }
    sheet.add(&families::ZERO_COPY_BYTES, [], Notified.total() + Splice.total());
}

/// What is known of a connection that has been lent to. It goes with the connection to another shard.
#[derive(Clone, Copy)]
pub struct History {
    path: Path,
    /// Given if the path is `Splice`.
    local_peer: Option<LocalPeer>,
    /// The kernel numbers a socket's sends with MSG_ZEROCOPY.
    next_number: u32,
}

impl History {
    fn begin(socket: &TcpStream) -> io::Result<Self> {
        // splice(2) has no flag that keeps it from waiting for a socket.
        SockRef::from(socket).set_nonblocking(true)?;
        let local_peer = LocalPeer::of(socket);
        let path = if local_peer.is_some() {
            stop_pacing(socket);
            Path::Splice
        } else {
            notified::allow(socket).map_or(Path::Copy, |()| Path::Notified)
        };
        Ok(Self { path, local_peer, next_number: 0 })
    }
}

/// BBR spaces packets by timers, which spare no network on loopback and take a seventh of a lending send's CPU.
fn stop_pacing(socket: &TcpStream) {
    let socket = SockRef::from(socket);
    if socket.tcp_congestion().is_ok_and(|name| name.starts_with(b"bbr")) {
        // Every kernel has this one, and lets any user choose it.
        _ = socket.set_tcp_congestion(b"reno");
    }
}

/// One connection's sends in plaintext. It costs nothing until the first that is large.
#[derive(Default)]
pub struct Lender(Option<Rc<RefCell<Account>>>);

impl Lender {
    pub fn resume(socket: &Rc<TcpStream>, history: Option<History>) -> Self {
        Self(history.map(|history| Account::open(socket.clone(), history)))
    }

    /// Fails while the socket has pages that this shard answers for.
    pub fn hand_over(&self) -> io::Result<Option<History>> {
        let Some(account) = &self.0 else { return Ok(None) };
        let mut account = account.borrow_mut();
        account.settle();
        if account.is_empty() { Ok(Some(account.history())) } else { Err(io::Error::other("it holds lent pages")) }
    }

    /// Sends the start of `output`, which is also in `slices`.
    pub fn send(
        &mut self,
        wire: &Wire,
        waker: &Waker,
        output: &impl Unsent,
        slices: &[IoSlice<'_>],
    ) -> io::Result<usize> {
        self.take_notifications();
        let is_large = output.held_len() >= MIN_LEN && PAGES_PER_SHARD.load(Relaxed) > 0;
        if is_large && self.0.is_none() && options::peer_window(wire.socket()) >= MIN_WINDOW {
            *self = Self::resume(wire.socket(), History::begin(wire.socket()).ok());
        }
        let is_local =
            is_large && self.0.as_ref().is_some_and(|account| account.borrow().history().path == Path::Splice);
        let lent =
            if is_large && !(is_local && local_rate::is_fast()) { self.lend(wire, waker, output)? } else { None };
        let sent = lent.map_or_else(|| self.copy(wire, waker, slices), Ok)?;
        if is_local {
            local_rate::note_sent(sent);
        }
        Ok(sent)
    }

    fn copy(&self, wire: &Wire, waker: &Waker, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let sent = wire.send(waker, slices, 0)?;
        self.0.iter().for_each(|account| account.borrow_mut().note_copied(sent));
        Path::Copy.count(sent);
        Ok(sent)
    }

    /// `None` leaves it to a plain send, which also knows how to wait for a full socket.
    fn lend(&self, wire: &Wire, waker: &Waker, output: &impl Unsent) -> io::Result<Option<usize>> {
        let Some(shared) = &self.0 else { return Ok(None) };
        let mut account = shared.borrow_mut();
        let path = account.history().path;
        if path == Path::Copy || !run::has_lendable(output, path) {
            return Ok(None);
        }
        // What a socket refuses of a pipe has to be read back from there.
        let room = if path == Path::Splice { account.make_room() } else { MAX_LEN };
        let Some(run) = Run::choose(output, path, room.min(MAX_LEN), account.spare_pages()) else { return Ok(None) };
        let sent = match path {
            Path::Notified => notified::send(wire, waker, &run),
            _ => splice::send(wire.socket(), &run, output.total_len()).map(|sent| (sent, Vec::new())),
        };
        match sent {
            Ok((sent, kept)) => {
                account.note_lent(run.measure(sent), kept);
                account::watch(shared, &mut account);
                Ok(Some(sent))
            }
            // The memlock limit or net.core.optmem_max is reached, or there is no descriptor for a pipe.
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOBUFS | libc::EMFILE | libc::ENFILE)) => Ok(None),
            Err(error) if path == Path::Splice && error.kind() == ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Call it whenever the socket is polled: it counts as ready for as long as any are queued.
    pub fn take_notifications(&self) {
        self.0.iter().for_each(|account| account.borrow_mut().settle_notified());
    }
}

impl Drop for Lender {
    fn drop(&mut self) {
        self.0.iter().for_each(account::close);
    }
}
