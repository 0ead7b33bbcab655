//! A file with O_DIRECT, read and written through the ring.

use std::ffi::CString;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use bytes::Bytes;
use io_uring::types::{Fd, FsyncFlags};
use io_uring::{opcode, squeue};

use super::buffer::Buffer;
use super::directories::Directory;
use super::disk::failed_sync;
use super::reactor;
use crate::env::{self, Frozen};

/// The libc crate lacks it for most targets.
const F_SETSIG: libc::c_int = 10;
/// The kernel was short of memory or of threads, or was interrupted. That says nothing against the disk.
const PASSING_ERRORS: [i32; 4] = [libc::EAGAIN, libc::EINTR, libc::ECANCELED, libc::ENOMEM];
const RETRY_PAUSE: Duration = Duration::from_millis(2);

pub struct File {
    descriptor: Arc<Descriptor>,
    directory: Rc<Directory>,
}

/// Each operation holds it, so that none meets another file under the same number.
struct Descriptor(ManuallyDrop<fs::File>);

impl Drop for Descriptor {
    /// On some file systems a close waits for the disk. The ring gives those to a thread.
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let file = unsafe { ManuallyDrop::take(&mut self.0) };
        if let Some(reactor) = reactor::try_current() {
            // SAFETY: a close refers to no memory, and is given the descriptor for good.
            unsafe { reactor.listen(opcode::Close::new(Fd(file.into_raw_fd())).build(), drop) };
        }
    }
}

/// Performs an operation until it has an outcome that is not one of `passing`. `convert` gets that even if the caller
/// has given up.
///
/// # Safety
/// The entry must refer only to what `held` keeps alive, and leaves in place when it moves.
async unsafe fn perform<H: Unpin + 'static, T: 'static>(
    directory: &Directory,
    entry: squeue::Entry,
    mut held: H,
    passing: &[i32],
    convert: fn(u32) -> T,
) -> io::Result<(T, H)> {
    let (reactor, _place) = (reactor::current(), directory.place_on_ring().await);
    loop {
        let outcome;
        // SAFETY: the closure owns `held`.
        (outcome, held) = unsafe { reactor.perform(entry.clone(), move |outcome| (outcome.map(convert), held)) }.await;
        match outcome {
            Err(error) if error.raw_os_error().is_some_and(|code| passing.contains(&code)) => {
                reactor.sleep(RETRY_PAUSE).await;
            }
            outcome => return Ok((outcome?, held)),
        }
    }
}

fn as_len(count: u32) -> usize {
    count as usize
}

fn ring_len(len: usize) -> io::Result<u32> {
    u32::try_from(len).map_err(io::Error::other)
}

impl File {
    pub(super) async fn open(directory: Rc<Directory>, path: &Path, flags: libc::c_int) -> io::Result<Self> {
        let name = CString::new(path.as_os_str().as_bytes())?;
        let flags = flags | libc::O_RDWR | libc::O_DIRECT | libc::O_CLOEXEC;
        let entry = opcode::OpenAt::new(Fd(libc::AT_FDCWD), name.as_ptr()).flags(flags).mode(0o666).build();
        // SAFETY: the number is that of a new descriptor, which nothing else knows of.
        let adopt = |number| Descriptor(ManuallyDrop::new(unsafe { fs::File::from_raw_fd(number as i32) }));
        // SAFETY: the name is on the heap.
        let (descriptor, _) = unsafe { perform(&directory, entry, name, &PASSING_ERRORS, adopt) }.await?;
        Ok(Self { descriptor: Arc::new(descriptor), directory })
    }

    /// The last close of a file without a name frees its blocks, on whichever thread makes it.
    pub(super) async fn close_on_thread(self) {
        let Self { descriptor, directory } = self;
        directory.threads.run(move || drop(descriptor)).await;
    }

    fn fd(&self) -> Fd {
        Fd(self.descriptor.0.as_raw_fd())
    }

    async fn on_thread(&self, work: impl FnOnce(&fs::File) -> io::Result<()> + Send + 'static) -> io::Result<()> {
        let descriptor = self.descriptor.clone();
        self.directory.threads.run(move || work(&descriptor.0)).await
    }
}

impl env::File for File {
    async fn read(&self, position: u64, len: usize) -> io::Result<Bytes> {
        let mut buffer = Buffer::new(len);
        let entry =
            opcode::Read::new(self.fd(), buffer.spare().as_mut_ptr().cast(), ring_len(len)?).offset(position).build();
        let held = (self.descriptor.clone(), buffer);
        // SAFETY: the descriptor and the buffer's memory are held.
        let (read, (_, mut buffer)) = unsafe { perform(&self.directory, entry, held, &PASSING_ERRORS, as_len) }.await?;
        // SAFETY: the kernel has written that many bytes.
        unsafe { buffer.advance(read) };
        Ok(if read == 0 { Bytes::new() } else { buffer.freeze() })
    }

    async fn write_synced(&self, position: u64, data: &Frozen) -> io::Result<()> {
        let data = data.bytes();
        let entry = opcode::Write::new(self.fd(), data.as_ptr(), ring_len(data.len())?).offset(position).build();
        let held = (self.descriptor.clone(), data.clone());
        // SAFETY: the descriptor and the bytes are held.
        let (written, _) = unsafe { perform(&self.directory, entry, held, &PASSING_ERRORS, as_len) }.await?;
        if written < data.len() {
            let message = format!("only {written} of {} bytes were written; is the disk full?", data.len());
            return Err(io::Error::new(io::ErrorKind::WriteZero, message));
        }
        Ok(())
    }

    async fn sync(&self) -> io::Result<()> {
        let entry = opcode::Fsync::new(self.fd()).flags(FsyncFlags::DATASYNC).build();
        // Only a sync that never began is tried again.
        let not_begun = [libc::EAGAIN, libc::ECANCELED];
        // SAFETY: the descriptor is held.
        let synced = unsafe { perform(&self.directory, entry, self.descriptor.clone(), &not_begun, drop) };
        synced.await.map(drop).map_err(failed_sync)
    }

    async fn allocate(&self, len: u64) -> io::Result<()> {
        let entry = opcode::Fallocate::new(self.fd(), len).build();
        // SAFETY: the descriptor is held.
        match unsafe { perform(&self.directory, entry, self.descriptor.clone(), &PASSING_ERRORS, drop) }.await {
            // Some file systems cannot reserve space. A hole also reads as zeros.
            Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
                self.on_thread(move |file| file.set_len(len.max(file.metadata()?.len()))).await
            }
            allocated => allocated.map(drop),
        }
    }

    async fn truncate(&self, len: u64) -> io::Result<()> {
        self.on_thread(move |file| file.set_len(len)).await
    }

    fn is_unlinked(&self) -> bool {
        self.descriptor.0.metadata().is_ok_and(|file| file.nlink() == 0)
    }

    /// The kernel grants a write lease only to a file's sole user.
    fn is_open_elsewhere(&self) -> io::Result<bool> {
        // SAFETY: the descriptor is open, and these commands take an integer and touch no memory of ours.
        let control = |command, value: libc::c_int| match unsafe { libc::fcntl(self.fd().0, command, value) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        };
        // An open during the lease raises a signal. SIGIO would end the process, and this one is ignored.
        control(F_SETSIG, libc::SIGURG)?;
        match control(libc::F_SETLEASE, libc::F_WRLCK) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(true),
            leased => leased.and_then(|()| control(libc::F_SETLEASE, libc::F_UNLCK)).map(|()| false),
        }
    }
}
