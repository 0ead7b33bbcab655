//! Collects what the code under test logs, for each test thread apart.

use std::cell::RefCell;
use std::fmt::{Debug, Write};
use std::sync::Once;
use std::time::Duration;

use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

thread_local! {
    static TRANSCRIPT: RefCell<Option<Transcript>> = const { RefCell::new(None) };
}

struct Transcript {
    level: Level,
    text: String,
    time: Duration,
    host: String,
}

struct Collector;

impl<S: Subscriber> Layer<S> for Collector {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        TRANSCRIPT.with_borrow_mut(|transcript| {
            let wanted = transcript.as_mut().filter(|transcript| *event.metadata().level() <= transcript.level);
            let Some(Transcript { text, time, host, .. }) = wanted else { return };
            write!(text, "{:.5} {host} ", time.as_secs_f64()).unwrap();
            event.record(&mut |field: &Field, value: &dyn Debug| write!(text, "{field}={value:?} ").unwrap());
            text.push('\n');
        });
    }
}

/// Says when and where the lines that follow are logged.
pub fn stamp(time: Duration, host: &str) {
    TRANSCRIPT.with_borrow_mut(|transcript| {
        let Some(transcript) = transcript else { return };
        transcript.time = time;
        transcript.host.clear();
        transcript.host.push_str(host);
    });
}

pub fn during<T>(work: impl FnOnce() -> T) -> (T, String) {
    down_to(Level::TRACE, work)
}

pub fn down_to<T>(level: Level, work: impl FnOnce() -> T) -> (T, String) {
    static INSTALL: Once = Once::new();
    // Not one subscriber for each thread: tracing caches, for all threads, whether anyone wants an event.
    INSTALL
        .call_once(|| tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Collector)).unwrap());
    TRANSCRIPT.set(Some(Transcript { level, text: String::new(), time: Duration::ZERO, host: String::new() }));
    let result = work();
    (result, TRANSCRIPT.take().map(|transcript| transcript.text).unwrap_or_default())
}
