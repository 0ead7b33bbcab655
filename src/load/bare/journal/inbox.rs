//! How one thread hands messages to another. It costs a system call only if the other is asleep.

use std::fs::File;
use std::io::{self, Write};
use std::mem;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::sync::{Mutex, MutexGuard};

pub struct Inbox<M> {
    state: Mutex<State<M>>,
    /// An eventfd. Each write to it is reported, so it is never read.
    bell: File,
}

struct State<M> {
    messages: Vec<M>,
    asleep: bool,
}

impl<M> Inbox<M> {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call takes only numbers.
        let bell = match unsafe { libc::eventfd(0, libc::EFD_CLOEXEC) } {
            ..0 => return Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new, and nothing else owns it.
            fd => unsafe { File::from_raw_fd(fd) },
        };
        Ok(Self { state: Mutex::new(State { messages: Vec::new(), asleep: false }), bell })
    }

    pub fn bell(&self) -> RawFd {
        self.bell.as_raw_fd()
    }

    pub fn post(&self, messages: &mut Vec<M>) -> io::Result<()> {
        let was_asleep = {
            let mut state = self.state();
            state.messages.append(messages);
            mem::take(&mut state.asleep)
        };
        if was_asleep { (&self.bell).write_all(&1u64.to_ne_bytes()) } else { Ok(()) }
    }

    /// Whether the owner may sleep.
    pub fn fall_asleep(&self) -> bool {
        let mut state = self.state();
        state.asleep = state.messages.is_empty();
        state.asleep
    }

    pub fn wake_up(&self, messages: &mut Vec<M>) {
        let mut state = self.state();
        state.asleep = false;
        messages.append(&mut state.messages);
    }

    fn state(&self) -> MutexGuard<'_, State<M>> {
        self.state.lock().expect("no holder panics")
    }
}
