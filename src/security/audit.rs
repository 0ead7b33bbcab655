//! Counts every denial, and logs as many as cannot crowd out other lines, or other users' denials.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use kafka_protocol::messages::ApiKey;
use tracing::info;

use super::acl::{Operation, Resource, Subject};

/// Principals are spread over this many rate limits.
const RATE_LIMITS: usize = 32;
const LINES_PER_SECOND: u64 = 10;
const LOGGED_NAME_BYTES: usize = 255;

/// One for the process, since denials also come from helper threads and from controllers without a broker.
static AUDIT: LazyLock<Audit> =
    LazyLock::new(|| Audit { began: Instant::now(), spread: RandomState::new(), limits: Default::default() });

#[derive(Clone, Copy)]
pub enum RequestKind {
    Request(ApiKey),
    /// A private request of a `bobbin` command.
    Operator,
    Hello,
}

impl fmt::Display for RequestKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Request(api) => write!(f, "{api:?}"),
            Self::Operator => f.write_str("Operator"),
            Self::Hello => f.write_str("NodeHello"),
        }
    }
}

struct Audit {
    began: Instant,
    spread: RandomState,
    limits: [RateLimit; RATE_LIMITS],
}

/// A race between threads can let a few more lines through, which does no harm.
#[derive(Default)]
struct RateLimit {
    denials: AtomicU64,
    second: AtomicU64,
    in_second: AtomicU64,
    unlogged: AtomicU64,
}

impl RateLimit {
    /// If this denial may have a line, gives the number that have had none since the last.
    fn take(&self, second: u64) -> Option<u64> {
        self.denials.fetch_add(1, Relaxed);
        if self.second.fetch_max(second, Relaxed) < second {
            self.in_second.store(0, Relaxed);
        }
        if self.in_second.fetch_add(1, Relaxed) < LINES_PER_SECOND {
            return Some(self.unlogged.swap(0, Relaxed));
        }
        self.unlogged.fetch_add(1, Relaxed);
        None
    }
}

pub fn denials() -> u64 {
    AUDIT.limits.iter().map(|limit| limit.denials.load(Relaxed)).sum()
}

pub fn note_denial(
    Subject { principal, host, .. }: &Subject,
    request: RequestKind,
    operation: Operation,
    resource: Resource,
) {
    let limit = &AUDIT.limits[AUDIT.spread.hash_one(principal) as usize % RATE_LIMITS];
    let Some(unlogged) = limit.take(AUDIT.began.elapsed().as_secs()) else { return };
    let ((kind, name), unlogged) = (resource.parts(), (unlogged > 0).then_some(unlogged));
    let name = &name[..name.floor_char_boundary(LOGGED_NAME_BYTES)];
    // Debug quotes and escapes what a client has chosen.
    info!(target: "bobbin::audit", ?principal, %host, %request, ?operation, resource = ?kind, ?name, unlogged, "denied");
}

#[test]
fn a_flood_is_counted_whole_and_logged_in_part() {
    let limit = RateLimit::default();
    assert_eq!((0..1000).filter_map(|_| limit.take(7)).count(), 10);
    assert_eq!([limit.take(8), limit.take(8)], [Some(990), Some(0)]);
    assert_eq!(limit.denials.into_inner(), 1002);
}
