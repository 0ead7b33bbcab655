//! Collects what the code under test logs, for each test thread apart.

use std::cell::RefCell;
use std::fmt::{Debug, Write};
use std::sync::Once;

use tracing::field::Field;
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

thread_local! {
    static TEXT: RefCell<Option<String>> = const { RefCell::new(None) };
}

struct Collector;

impl<S: Subscriber> Layer<S> for Collector {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        TEXT.with_borrow_mut(|text| {
            let Some(text) = text else { return };
            event.record(&mut |field: &Field, value: &dyn Debug| write!(text, "{field}={value:?} ").unwrap());
            text.push('\n');
        });
    }
}

pub fn during<T>(work: impl FnOnce() -> T) -> (T, String) {
    static INSTALL: Once = Once::new();
    // Not one subscriber for each thread: tracing caches, for all threads, whether anyone wants an event.
    INSTALL
        .call_once(|| tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Collector)).unwrap());
    TEXT.set(Some(String::new()));
    let result = work();
    (result, TEXT.take().unwrap_or_default())
}
