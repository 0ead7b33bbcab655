//! A thread of low priority, started on first use. It is one of its own because a priority cannot be raised again.

use std::sync::OnceLock;
use std::sync::mpsc::{self, SyncSender};
use std::thread;

/// Beside a busy shard this still gets a tenth of the core. With the idle policy it could wait for many seconds.
const NICENESS: libc::c_int = 10;

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct GentleThread(OnceLock<Option<SyncSender<Job>>>);

impl GentleThread {
    /// It blocks until the work is done. If the system has no thread to spare, the caller's does it.
    pub fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let Some(jobs) = self.0.get_or_init(start) else { return work() };
        let (answer, result) = mpsc::sync_channel(1);
        jobs.send(Box::new(move || _ = answer.send(work()))).expect("the thread lives as long as its sender");
        result.recv().expect("a panic ends the process")
    }
}

fn start() -> Option<SyncSender<Job>> {
    let (jobs, queue) = mpsc::sync_channel::<Job>(1);
    let serve = move || {
        // SAFETY: the call takes no memory. On Linux it concerns only the calling thread.
        unsafe { libc::nice(NICENESS) };
        queue.into_iter().for_each(|job| job());
    };
    thread::Builder::new().name("gentle".into()).spawn(serve).ok().map(|_| jobs)
}
