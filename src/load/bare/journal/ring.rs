//! A thread's one place to wait, and the synced writes of its journal.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use io_uring::{IoUring, cqueue, opcode, squeue, types};

use crate::load::bare::topics::MAX_REQUEST;
use crate::load::bare::{BLOCK, DirectBuffer, scratch_file};

const JOURNAL_LEN: usize = 8 * MAX_REQUEST;
const WRITE: u64 = u64::MAX;

pub enum Event {
    Readable(RawFd),
    Synced,
}

pub struct Ring {
    ring: IoUring,
    journal: File,
    position: usize,
    /// Never freed, since the kernel may still be reading it when the ring is dropped.
    buffer: &'static mut DirectBuffer,
    /// The length of the write in flight.
    writing: Option<usize>,
}

impl Ring {
    /// The journal is written once beforehand, so that later writes change none of the file system's records.
    pub fn new(dir: &Path) -> Result<Self> {
        let mut journal = scratch_file(dir, libc::O_DIRECT | libc::O_DSYNC)?;
        let buffer = Box::leak(Box::new(DirectBuffer::new(MAX_REQUEST)));
        (0..JOURNAL_LEN / MAX_REQUEST).try_for_each(|_| journal.write_all(buffer.bytes())).context("writing")?;
        let ring = IoUring::builder().setup_single_issuer().setup_defer_taskrun().setup_cqsize(4096).build(256);
        Ok(Self { ring: ring.context("io_uring of Linux 6.1 is needed")?, journal, position: 0, buffer, writing: None })
    }

    /// Reports each time that more can be read, until the socket is shut down.
    pub fn watch(&mut self, fd: RawFd) -> Result<()> {
        self.push(opcode::PollAdd::new(types::Fd(fd), libc::POLLIN as u32).multi(true).build().user_data(fd as u64))
    }

    /// Must come before a watched descriptor is closed.
    pub fn unwatch(&mut self, fd: RawFd) -> Result<()> {
        self.push(opcode::PollRemove::new(fd as u64).build().user_data(fd as u64))
    }

    /// Starts one write with as many of the batches as fit, unless one is in flight. Gives how many it took.
    pub fn write<'a>(&mut self, batches: impl Iterator<Item = &'a [u8]>) -> Result<usize> {
        if self.writing.is_some() {
            return Ok(0);
        }
        let (buffer, mut len, mut count) = (self.buffer.bytes(), 0, 0);
        for batch in batches {
            let Some(place) = buffer.get_mut(len..len + batch.len()) else { break };
            place.copy_from_slice(batch);
            (len, count) = (len + batch.len(), count + 1);
        }
        if count > 0 {
            let len = len.next_multiple_of(BLOCK);
            let position = if self.position + len > JOURNAL_LEN { 0 } else { self.position };
            let write = opcode::Write::new(types::Fd(self.journal.as_raw_fd()), buffer.as_ptr(), len as u32);
            self.push(write.offset(position as u64).build().user_data(WRITE))?;
            (self.position, self.writing) = (position + len, Some(len));
        }
        Ok(count)
    }

    /// One system call, which submits, sleeps if it may, and collects.
    pub fn enter(&mut self, may_sleep: bool) -> Result<()> {
        let (submitting, flags) = (self.ring.submission().len() as u32, io_uring::EnterFlags::GETEVENTS.bits());
        // SAFETY: the flags ask for no further argument, and none is given.
        match unsafe { self.ring.submitter().enter::<libc::sigset_t>(submitting, may_sleep.into(), flags, None) } {
            Err(error) if error.kind() != ErrorKind::Interrupted => Err(error.into()),
            _ => Ok(()),
        }
    }

    pub fn next_event(&mut self) -> Result<Option<Event>> {
        loop {
            let Some(done) = self.ring.completion().next() else { return Ok(None) };
            if done.user_data() == WRITE {
                ensure!(self.writing.take() == Some(done.result() as usize), "a write gave {}", done.result());
                return Ok(Some(Event::Synced));
            }
            // The others tell of a watch that has been removed.
            if done.result() > 0 {
                let fd = done.user_data() as RawFd;
                if !cqueue::more(done.flags()) {
                    self.watch(fd)?;
                }
                return Ok(Some(Event::Readable(fd)));
            }
        }
    }

    fn push(&mut self, entry: squeue::Entry) -> Result<()> {
        // SAFETY: only a write refers to memory. Its buffer is never freed, and is left alone while `writing` is set.
        while unsafe { self.ring.submission().push(&entry) }.is_err() {
            self.enter(false)?;
        }
        Ok(())
    }
}
