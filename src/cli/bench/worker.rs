//! One thread's event loop.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use mio::{Events, Interest, Poll, Token};

use super::readers::Readers;
use super::tally::{Progress, Tally};
use super::timer::Timer;
use super::writers::Writers;

/// How often to look for stalls.
const TICK: Duration = Duration::from_millis(100);
/// Senders have the tokens from 0, and consumers those from here.
const FIRST_CONSUMER: usize = usize::MAX / 2;
const TIMER: usize = usize::MAX;

pub struct Worker {
    poll: Poll,
    timer: Timer,
    writers: Option<Writers>,
    readers: Option<Readers>,
}

impl Worker {
    pub fn new(mut writers: Option<Writers>, mut readers: Option<Readers>) -> Result<Self> {
        let poll = Poll::new()?;
        let senders = writers.iter_mut().flat_map(|w| &mut w.senders).map(|s| s.link()).zip(0..);
        let consumers = readers.iter_mut().flat_map(|r| &mut r.consumers).map(|c| &mut c.link).zip(FIRST_CONSUMER..);
        for (link, token) in senders.chain(consumers) {
            poll.registry().register(&mut link.socket, Token(token), Interest::READABLE | Interest::WRITABLE)?;
        }
        let timer = Timer::new(poll.registry(), Token(TIMER))?;
        Ok(Self { poll, timer, writers, readers })
    }

    /// Runs until its work is done, or until told to `stop`.
    pub fn run(
        &mut self,
        start: Instant,
        timeout: Duration,
        tally: &mut Tally,
        progress: &Progress,
        stop: &AtomicBool,
    ) -> Result<()> {
        let (mut events, mut next_tick) = (Events::with_capacity(256), start);
        if let Some(writers) = &mut self.writers {
            writers.pacer.start_at(start);
        }
        while !stop.load(Relaxed) {
            if let Some(readers) = &mut self.readers {
                readers.turn(tally)?;
            }
            if let Some(writers) = &mut self.writers {
                writers.send(tally, self.readers.as_mut().and_then(Readers::ledger))?;
            }
            progress.publish(tally.total);

            let now = Instant::now();
            if self.writers.iter().all(|w| w.is_finished(now)) && self.readers.iter().all(Readers::is_finished) {
                break;
            }
            if now >= next_tick {
                self.writers.iter_mut().try_for_each(|writers| writers.watch(now, timeout))?;
                self.readers.iter_mut().try_for_each(|readers| readers.watch(now, timeout))?;
                next_tick = now + TICK;
            }
            self.wait(&mut events, now, next_tick)?;
            self.dispatch(&events, tally)?;
        }
        Ok(())
    }

    fn wait(&mut self, events: &mut Events, now: Instant, next_tick: Instant) -> Result<()> {
        let wake = self.writers.as_ref().and_then(|w| w.next_due(now)).map_or(next_tick, |due| due.min(next_tick));
        let busy = wake <= now || self.readers.iter().any(Readers::has_unread_bytes);
        // With a timeout instead of the timer, every sleep would program and cancel a hardware timer.
        if !busy {
            self.timer.wake_at(wake)?;
        }
        match self.poll.poll(events, busy.then_some(Duration::ZERO)) {
            Err(error) if error.kind() != ErrorKind::Interrupted => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn dispatch(&mut self, events: &Events, tally: &mut Tally) -> Result<()> {
        let counting = self.readers.is_none();
        for event in events {
            match (event.token().0, &mut self.writers, &mut self.readers) {
                (index @ ..FIRST_CONSUMER, Some(writers), _) => {
                    writers.senders[index].link().inbox.on_event(event);
                    writers.on_ready(index, tally, counting)?;
                }
                (token @ FIRST_CONSUMER..TIMER, _, Some(readers)) => {
                    readers.consumers[token - FIRST_CONSUMER].link.inbox.on_event(event);
                }
                _ => {}
            }
        }
        Ok(())
    }
}
