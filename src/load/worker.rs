//! One thread's event loop.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use mio::{Events, Poll, Token};

use super::readers::Readers;
use super::tally::{Progress, Tally};
use super::timer::Timer;
use super::writers::Writers;

/// How often to look for stalls.
const TICK: Duration = Duration::from_millis(100);
/// And, while a producer is looking for a leader, whether it has been found.
const RECOVERY_TICK: Duration = Duration::from_millis(5);
/// Senders have the tokens from 0, and consumers those from here.
const FIRST_CONSUMER: usize = usize::MAX / 2;
const TIMER: usize = usize::MAX;

/// From outside, to all threads.
#[derive(Default)]
pub struct StopFlags {
    /// Start nothing more, and finish what has been started.
    pub drain: Arc<AtomicBool>,
    pub abandon: AtomicBool,
}

pub struct Worker {
    poll: Poll,
    timer: Timer,
    writers: Option<Writers>,
    readers: Option<Readers>,
}

impl Worker {
    pub fn new(mut writers: Option<Writers>, mut readers: Option<Readers>) -> Result<Self> {
        let poll = Poll::new()?;
        writers.iter_mut().try_for_each(|writers| writers.register(poll.registry()))?;
        for (consumer, token) in readers.iter_mut().flat_map(|r| &mut r.consumers).zip(FIRST_CONSUMER..) {
            consumer.link.register(poll.registry(), Token(token))?;
        }
        let timer = Timer::new(poll.registry(), Token(TIMER))?;
        Ok(Self { poll, timer, writers, readers })
    }

    /// Runs until its work is done, or until `flags` stop it.
    pub fn run(
        &mut self,
        start: Instant,
        timeout: Duration,
        tally: &mut Tally,
        progress: &Progress,
        flags: &StopFlags,
    ) -> Result<()> {
        let (mut events, mut last_tick) = (Events::with_capacity(256), start);
        if let Some(writers) = &mut self.writers {
            writers.schedule.start_at(start);
        }
        while !flags.abandon.load(Relaxed) {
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
            let is_recovering = self.writers.as_ref().is_some_and(Writers::is_recovering);
            let next_tick = last_tick + if is_recovering { RECOVERY_TICK } else { TICK };
            if now >= next_tick {
                self.tick(now, timeout, tally, flags)?;
                last_tick = now;
            }
            // After a tick this does not sleep, so what the tick queued goes at once.
            self.wait(&mut events, now, next_tick)?;
            self.dispatch(&events, tally)?;
        }
        tally.retries = self.writers.as_ref().map_or(0, Writers::retries);
        Ok(())
    }

    fn tick(&mut self, now: Instant, timeout: Duration, tally: &mut Tally, flags: &StopFlags) -> Result<()> {
        if flags.drain.load(Relaxed) {
            self.writers.iter_mut().for_each(|writers| writers.schedule.drain());
            self.readers.iter_mut().for_each(Readers::drain);
        }
        self.writers.iter_mut().try_for_each(|writers| writers.watch(now, timeout, self.poll.registry(), tally))?;
        self.readers.iter_mut().try_for_each(|readers| readers.watch(now, timeout))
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
                (..FIRST_CONSUMER, Some(writers), _) => writers.on_event(event, tally, counting)?,
                (token @ FIRST_CONSUMER..TIMER, _, Some(readers)) => {
                    readers.consumers[token - FIRST_CONSUMER].link.inbox.on_event(event);
                }
                _ => {}
            }
        }
        Ok(())
    }
}
