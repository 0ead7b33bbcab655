//! Sends pages of the pool through a pipe into a socket.

use std::cell::OnceCell;
use std::io::{self, IoSlice, PipeReader, PipeWriter, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsRawFd, FromRawFd};

use smallvec::SmallVec;

use super::MAX_LEN;
use super::run::Run;
use crate::runtime::pages;

thread_local! {
    /// Empty between sends, so all of a shard's connections share it.
    static PIPE: OnceCell<(PipeReader, PipeWriter)> = const { OnceCell::new() };
}

/// `unsent` is all that the caller has for this socket, so that no short packet goes out before the end.
pub fn send(socket: &TcpStream, run: &Run<'_>, unsent: usize) -> io::Result<usize> {
    PIPE.with(|pipe| {
        if pipe.get().is_none() {
            _ = pipe.set(open_pipe()?);
        }
        let (reader, writer) = pipe.get().expect("it was just opened");
        let piped = fill(writer, run);
        if piped == 0 {
            return Err(io::Error::from_raw_os_error(libc::ENOBUFS));
        }
        let (flags, nowhere) = (if piped < unsent { libc::SPLICE_F_MORE } else { 0 }, std::ptr::null_mut());
        // SAFETY: both descriptors are open, and no offsets are given.
        let sent = unsafe { libc::splice(reader.as_raw_fd(), nowhere, socket.as_raw_fd(), nowhere, piped, flags) };
        let sent = length(sent);
        let left = (piped - sent.as_ref().unwrap_or(&0)) as u64;
        if left > 0 {
            // What stayed would go to the next connection.
            let drained = io::copy(&mut reader.take(left), &mut io::sink());
            assert!(drained.is_ok_and(|len| len == left), "the pipe cannot be emptied");
        }
        sent
    })
}

/// Puts in as much as the pipe takes. Headers are copied into it, so that they share a packet with their batches.
fn fill(mut writer: &PipeWriter, run: &Run<'_>) -> usize {
    let mut piped = 0;
    for alike in run.pieces().chunk_by(|a, b| a.owner.is_some() == b.owner.is_some()) {
        let slices: SmallVec<[IoSlice<'_>; 16]> = alike.iter().map(|piece| IoSlice::new(piece.bytes)).collect();
        let added = if alike[0].owner.is_some() { lend(writer, &slices) } else { writer.write_vectored(&slices) };
        let added = added.unwrap_or(0);
        piped += added;
        if added < slices.iter().map(|slice| slice.len()).sum() {
            break;
        }
    }
    piped
}

fn lend(writer: &PipeWriter, slices: &[IoSlice<'_>]) -> io::Result<usize> {
    slices.iter().for_each(|slice| pages::mark_lent(slice));
    // SAFETY: an `IoSlice` is an `iovec`. The kernel only reads these pages, and they are never written again.
    length(unsafe { libc::vmsplice(writer.as_raw_fd(), slices.as_ptr().cast(), slices.len(), libc::SPLICE_F_NONBLOCK) })
}

fn length(result: isize) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

fn open_pipe() -> io::Result<(PipeReader, PipeWriter)> {
    let mut ends = [0; 2];
    // SAFETY: the call writes two descriptors, which are then ours alone. If the pipe cannot grow, sends are smaller.
    unsafe {
        length(libc::pipe2(ends.as_mut_ptr(), libc::O_NONBLOCK | libc::O_CLOEXEC) as isize)?;
        libc::fcntl(ends[1], libc::F_SETPIPE_SZ, MAX_LEN as libc::c_int);
        Ok((PipeReader::from_raw_fd(ends[0]), PipeWriter::from_raw_fd(ends[1])))
    }
}
