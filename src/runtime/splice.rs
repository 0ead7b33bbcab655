//! Sends cached batches without the kernel's copy: their pages go through a pipe into the socket.

use std::cell::{Cell, OnceCell};
use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use socket2::SockRef;

use super::pages;
use super::wire::Wire;

/// A smaller piece is cheaper to copy.
pub const MIN_LEN: usize = 64 << 10;
/// The most that Linux gives an ordinary user by default.
const PIPE_LEN: usize = 1 << 20;
/// What is offered to a full socket, in order to wait for it.
const PROBE_LEN: usize = 4 << 10;
/// A stalled connection leaves room for the others.
const CONNECTIONS_AT_MOST_HELD: usize = 4;

thread_local! {
    /// Empty between sends, so all of a shard's connections share it.
    static PIPE: OnceCell<(PipeReader, PipeWriter)> = const { OnceCell::new() };
    static HELD_PAGES: Cell<usize> = const { Cell::new(0) };
    static SPLICED_BYTES: Cell<u64> = const { Cell::new(0) };
}

pub fn spliced_bytes() -> u64 {
    SPLICED_BYTES.get()
}

/// One connection's account. A few KiB in a socket keep a whole huge page alive, so the pages are what is bounded.
#[derive(Default)]
pub struct Splicer {
    sent: u64,
    /// Pages, each lot with the count of sent bytes after which the socket lets go of it.
    held: VecDeque<(u64, usize)>,
    held_pages: usize,
    is_prepared: bool,
}

impl Splicer {
    pub fn send(&mut self, wire: &mut Wire, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let sent = match slices.iter().position(|slice| pages_to_lend(slice).is_some()) {
            Some(first) if self.prepare(wire.descriptor()) => self.send_lending(wire, slices, first),
            _ => wire.write_vectored(slices),
        }?;
        self.sent += sent as u64;
        Ok(sent)
    }

    /// Without a spare descriptor, it copies.
    fn prepare(&mut self, socket: BorrowedFd) -> bool {
        // splice(2) has no flag that keeps it from waiting for a socket.
        self.is_prepared = self.is_prepared || SockRef::from(&socket).set_nonblocking(true).is_ok();
        self.is_prepared && PIPE.with(|pipe| pipe.get().is_some() || open_pipe().is_ok_and(|new| pipe.set(new).is_ok()))
    }

    fn send_lending(&mut self, wire: &mut Wire, slices: &[IoSlice<'_>], first: usize) -> io::Result<usize> {
        let room = self.settle(wire.descriptor())?;
        let most = pages::most_lent();
        let allowed = (most.saturating_sub(HELD_PAGES.get()))
            .min((most / CONNECTIONS_AT_MOST_HELD).max(8).saturating_sub(self.held_pages));
        if pages_to_lend(&slices[first]) > Some(allowed) {
            return wire.write_vectored(slices);
        }
        if first > 0 {
            return wire.write_with(&slices[..first], libc::MSG_MORE);
        }
        if room > 0 {
            let run = choose_run(slices, room.clamp(MIN_LEN, PIPE_LEN), allowed);
            let is_last =
                run.len() == slices.len() && run.last().map(|last| last.len()) == slices.last().map(|s| s.len());
            match splice(&run, wire.descriptor(), is_last) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return result.inspect(|&len| self.note_lent(&run, len)),
            }
        }
        wire.write(&slices[0][..PROBE_LEN])
    }

    fn note_lent(&mut self, run: &[IoSlice<'_>], len: usize) {
        let pages = run.iter().filter_map(|slice| pages::count_under(slice)).sum();
        self.held.push_back((self.sent + len as u64, pages));
        self.held_pages += pages;
        HELD_PAGES.set(HELD_PAGES.get() + pages);
        SPLICED_BYTES.set(SPLICED_BYTES.get() + len as u64);
    }

    pub fn holds_pages(&mut self, socket: BorrowedFd) -> bool {
        if self.held_pages > 0 && self.settle(socket).is_err() {
            self.forget();
        }
        self.held_pages > 0
    }

    /// Stops counting what the peer has acknowledged, and gives the socket's free room.
    fn settle(&mut self, socket: BorrowedFd) -> io::Result<usize> {
        let (capacity, queued) = send_queue(socket)?;
        self.forget_before(self.sent.saturating_sub(queued as u64));
        Ok(capacity.saturating_sub(queued))
    }

    fn forget_before(&mut self, acknowledged: u64) {
        while let Some((_, pages)) = self.held.pop_front_if(|(end, _)| *end <= acknowledged) {
            self.held_pages -= pages;
            HELD_PAGES.set(HELD_PAGES.get() - pages);
        }
    }

    pub fn forget(&mut self) {
        self.forget_before(u64::MAX);
    }

    /// A closed socket would keep its pages for as long as its peer pleases, so one that has any is reset.
    pub fn close(&mut self, socket: BorrowedFd) {
        if self.holds_pages(socket) {
            _ = SockRef::from(&socket).set_linger(Some(Duration::ZERO));
        }
        self.forget();
    }
}

fn pages_to_lend(slice: &[u8]) -> Option<usize> {
    if slice.len() < MIN_LEN { None } else { pages::count_under(slice) }
}

/// The leading slices that can be lent, within so many bytes and pages.
fn choose_run<'a>(slices: &'a [IoSlice<'_>], mut bytes: usize, mut pages: usize) -> Vec<IoSlice<'a>> {
    let take = |slice: &'a IoSlice<'_>| {
        pages = pages.checked_sub(pages_to_lend(slice).filter(|_| bytes > 0)?)?;
        let len = slice.len().min(bytes);
        bytes -= len;
        Some(IoSlice::new(&slice[..len]))
    };
    slices.iter().map_while(take).collect()
}

fn open_pipe() -> io::Result<(PipeReader, PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    // SAFETY: the descriptor is open, and the call reads no memory. If it fails, sends are only smaller.
    unsafe { libc::fcntl(writer.as_raw_fd(), libc::F_SETPIPE_SZ, PIPE_LEN as libc::c_int) };
    Ok((reader, writer))
}

fn splice(run: &[IoSlice<'_>], socket: BorrowedFd, is_last: bool) -> io::Result<usize> {
    let length = |result: isize| usize::try_from(result).map_err(|_| io::Error::last_os_error());
    run.iter().for_each(|slice| pages::mark_lent(slice));
    PIPE.with(|pipe| {
        let (reader, writer) = pipe.get().expect("the connection is prepared");
        // SAFETY: an `IoSlice` is an `iovec`. The kernel only reads these pages, and they are never written again.
        let piped =
            unsafe { libc::vmsplice(writer.as_raw_fd(), run.as_ptr().cast(), run.len(), libc::SPLICE_F_NONBLOCK) };
        let piped = length(piped)?;
        let is_last = is_last && piped == run.iter().map(|slice| slice.len()).sum::<usize>();
        let (flags, nowhere) = (if is_last { 0 } else { libc::SPLICE_F_MORE }, std::ptr::null_mut());
        // SAFETY: both descriptors are open, and no offsets are given.
        let sent =
            length(unsafe { libc::splice(reader.as_raw_fd(), nowhere, socket.as_raw_fd(), nowhere, piped, flags) });
        let left = (piped - sent.as_ref().unwrap_or(&0)) as u64;
        // What stayed would go to the next connection.
        let drained = io::copy(&mut reader.take(left), &mut io::sink());
        assert!(drained.is_ok_and(|len| len == left), "the pipe cannot be emptied");
        sent
    })
}

/// The size of a socket's send buffer, and how much of it is in use, the kernel's own overhead included.
fn send_queue(socket: BorrowedFd) -> io::Result<(usize, usize)> {
    let mut info = [0_u32; libc::SK_MEMINFO_WMEM_QUEUED as usize + 1];
    let (mut len, into) = (size_of_val(&info) as libc::socklen_t, info.as_mut_ptr().cast());
    // SAFETY: the call writes at most `len` bytes, which `info` has.
    match unsafe { libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_MEMINFO, into, &raw mut len) } {
        0 => {
            Ok((info[libc::SK_MEMINFO_SNDBUF as usize] as usize, info[libc::SK_MEMINFO_WMEM_QUEUED as usize] as usize))
        }
        _ => Err(io::Error::last_os_error()),
    }
}
