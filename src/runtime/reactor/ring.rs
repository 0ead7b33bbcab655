//! The ring itself, and what this kernel lets it do.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use io_uring::types::{SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, squeue};

const SUBMISSIONS: u32 = 256;
/// The kernel keeps any more aside, and ends the polls that they come from.
const COMPLETIONS: u32 = 4096;
/// From Linux 6.13 on, one call posts as few as 20 of the completions that are waiting.
const MAX_EXTRA_CALLS: u32 = COMPLETIONS / 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    /// Linux 5.8 or later: a poll fires once, and a wait has no timeout of its own.
    Old,
    /// Linux 6.1 or later, where completions also wait to be asked for, and do not interrupt a busy shard. Polls that
    /// stay armed are older, but could lose events until then.
    Recent,
}

#[derive(Clone, Copy)]
pub enum Wait {
    No,
    /// Only on a recent kernel.
    AtMost(Duration),
    ForCompletion,
}

pub struct Ring {
    ring: RefCell<IoUring>,
    /// What found the submission queue full. Each entry has a caller, and those are bounded.
    backlog: RefCell<VecDeque<squeue::Entry>>,
    kernel: Kernel,
}

impl Ring {
    pub fn open(at_most: Kernel) -> io::Result<Self> {
        let mut builder = IoUring::builder();
        builder.setup_cqsize(COMPLETIONS);
        if at_most == Kernel::Recent {
            builder.setup_single_issuer().setup_defer_taskrun().setup_taskrun_flag().setup_submit_all();
        }
        match builder.build(SUBMISSIONS) {
            Err(error) if at_most == Kernel::Recent && error.raw_os_error() == Some(libc::EINVAL) => {
                Self::open(Kernel::Old)
            }
            built => Ok(Self { ring: RefCell::new(built?), backlog: RefCell::default(), kernel: at_most }),
        }
    }

    pub fn kernel(&self) -> Kernel {
        self.kernel
    }

    /// Linux before 5.15 refuses.
    pub fn allow_workers(&self, for_files: u32) -> io::Result<()> {
        // Zero leaves the limit for other descriptors as it is.
        self.ring.borrow().submitter().register_iowq_max_workers(&mut [for_files, 0])
    }

    /// Entries reach the kernel in order, with the next `enter`.
    ///
    /// # Safety
    /// What the entry refers to must stay valid until its last completion.
    pub unsafe fn push(&self, entry: squeue::Entry) {
        let mut backlog = self.backlog.borrow_mut();
        // SAFETY: the caller has promised.
        if !backlog.is_empty() || unsafe { self.ring.borrow_mut().submission().push(&entry) }.is_err() {
            backlog.push_back(entry);
        }
    }

    /// With nothing to submit, to collect or to wait for, it makes no system call.
    pub fn enter(&self, mut wait: Wait) {
        let (mut ring, mut backlog) = (self.ring.borrow_mut(), self.backlog.borrow_mut());
        while !backlog.is_empty() {
            wait = Wait::No;
            call(&mut ring, wait);
            let (mut queue, before) = (ring.submission(), backlog.len());
            // SAFETY: as promised to `push`.
            while backlog.pop_front_if(|entry| unsafe { queue.push(entry) }.is_ok()).is_some() {}
            if backlog.len() == before {
                // The kernel takes no more until its completions have been collected.
                return;
            }
        }
        call(&mut ring, wait);
        for _ in 0..MAX_EXTRA_CALLS {
            if !ring.submission().taskrun() {
                break;
            }
            call(&mut ring, Wait::No);
        }
    }

    pub fn next_completion(&self) -> Option<cqueue::Entry> {
        self.ring.borrow_mut().completion().next()
    }
}

fn call(ring: &mut IoUring, wait: Wait) {
    let mut flags = EnterFlags::GETEVENTS;
    // Or an idle shard would show as a core that waits for the disk.
    flags.set(EnterFlags::NO_IOWAIT, ring.params().is_feature_no_iowait());
    let (submitter, queue, _) = ring.split();
    let count = queue.len() as u32;
    // SAFETY: the entries are valid, as promised to `push`, and the timeout outlives the call that reads it.
    let outcome = unsafe {
        match wait {
            Wait::No if count == 0 && !queue.taskrun() && !queue.cq_overflow() => return,
            Wait::No => submitter.enter::<libc::sigset_t>(count, 0, flags.bits(), None),
            Wait::ForCompletion => submitter.enter::<libc::sigset_t>(count, 1, flags.bits(), None),
            Wait::AtMost(time) => {
                let (time, flags) = (Timespec::from(time), flags | EnterFlags::EXT_ARG);
                submitter.enter(count, 1, flags.bits(), Some(&SubmitArgs::new().timespec(&time)))
            }
        }
    };
    if let Err(error) = outcome {
        // What was not submitted stays in the queue for the next call.
        let passing = [libc::ETIME, libc::EINTR, libc::EBUSY, libc::EAGAIN, libc::ENOMEM];
        assert!(error.raw_os_error().is_some_and(|code| passing.contains(&code)), "the ring has failed: {error}");
    }
}
