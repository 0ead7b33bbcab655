//! CPU time of whole processes, to the nanosecond; /proc counts only in ticks of 10 ms.

use std::io;
use std::time::Duration;

#[derive(Clone, Copy)]
pub struct CpuClock(libc::clockid_t);

impl CpuClock {
    pub const OWN: Self = Self(libc::CLOCK_PROCESS_CPUTIME_ID);
    /// Of the thread that reads it.
    pub const THREAD: Self = Self(libc::CLOCK_THREAD_CPUTIME_ID);

    /// Covers every thread of the process, io_uring's workers included.
    pub fn of(pid: i32) -> io::Result<Self> {
        let mut clock = 0;
        // SAFETY: `clock` is a live value of the type that the call writes.
        match unsafe { libc::clock_getcpuclockid(pid, &mut clock) } {
            0 => Ok(Self(clock)),
            code => Err(io::Error::from_raw_os_error(code)),
        }
    }

    pub fn read(self) -> io::Result<Duration> {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is a live value of the type that the call writes.
        match unsafe { libc::clock_gettime(self.0, &mut time) } {
            0 => Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32)),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
