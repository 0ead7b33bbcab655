//! Counts and times a shard's requests, and logs the slow ones.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use tracing::warn;

use super::{Api, Caller, SERVED};
use crate::env::Env;
use crate::metrics::{Sheet, Timings, families};
use crate::types::ErrorCode;

const SLOW_LINES_PER_SECOND: u32 = 5;
const STAGES: [&str; 3] = ["queue", "disk", "replication"];

#[derive(Default)]
struct OfApi {
    bytes_in: Cell<u64>,
    bytes_out: Cell<u64>,
    served: Cell<u64>,
    errors: RefCell<BTreeMap<i16, u64>>,
    times: Timings,
}

pub struct Usage {
    /// By API key.
    apis: Vec<OfApi>,
    stages: [Timings; STAGES.len()],
    throttled: Cell<Duration>,
    /// A second, and the slow requests in it.
    slow: Cell<(u64, u32)>,
}

/// A request whose response is ready.
pub struct Served {
    pub api: ApiKey,
    pub received: Duration,
    pub bytes: usize,
    pub error: i16,
    /// Of a produce: when its slowest batch was appended, and when the leader had synced it.
    pub milestones: Option<(Duration, Duration)>,
}

impl Default for Usage {
    fn default() -> Self {
        let keys = SERVED.iter().map(|spec| spec.key as usize + 1).max().unwrap_or(0);
        let (stages, throttled, slow) = Default::default();
        Self { apis: (0..keys).map(|_| OfApi::default()).collect(), stages, throttled, slow }
    }
}

impl Usage {
    pub(super) fn note_request(&self, caller: &Caller, api: ApiKey, bytes: usize) {
        self.apis[api as usize].bytes_in.update(|total| total + bytes as u64);
        caller.with_account(|account| {
            account.requests.update(|count| count + 1);
            account.bytes_in.update(|total| total + bytes as u64);
        });
    }

    pub(super) fn note_throttle(&self, caller: &Caller, time: Duration) {
        self.throttled.update(|total| total + time);
        caller.with_account(|account| account.throttled.update(|total| total + time));
    }

    pub fn report(&self, sheet: &mut Sheet) {
        for (api, usage) in SERVED.iter().map(|spec| (spec.api(), &self.apis[spec.key as usize])) {
            let name = format!("{api:?}");
            sheet.add(&families::REQUESTS, [&name], usage.served.get());
            if usage.served.get() > 0 {
                sheet.add(&families::REQUEST_BYTES, [&name], usage.bytes_in.get());
                sheet.add(&families::RESPONSE_BYTES, [&name], usage.bytes_out.get());
                sheet.time(&families::REQUEST_SECONDS, [&name], &usage.times);
            }
            for (&code, &count) in usage.errors.borrow().iter() {
                let Some(error) = ErrorCode::try_from_code(code) else { continue };
                sheet.add(&families::REQUEST_ERRORS, [&name, &format!("{error:?}")], count);
            }
        }
        for (stage, times) in STAGES.iter().zip(&self.stages) {
            sheet.time(&families::PRODUCE_SECONDS, [stage], times);
        }
        sheet.add(&families::THROTTLE_SECONDS, [], self.throttled.get());
    }
}

impl<E: Env> Api<E> {
    /// As of the clock's last reading.
    pub(super) fn note_served(&self, caller: &Caller, Served { api, received, bytes, error, milestones }: Served) {
        let (usage, now) = (&self.usage.apis[api as usize], self.shard.env.recent());
        let took = now - received;
        usage.served.update(|count| count + 1);
        usage.bytes_out.update(|total| total + bytes as u64);
        usage.times.record(took);
        if error != 0 {
            *usage.errors.borrow_mut().entry(error).or_default() += 1;
        }
        caller.with_account(|account| account.bytes_out.update(|total| total + bytes as u64));
        let spans = |(appended, synced)| [(received, appended), (appended, synced), (synced, now)];
        let stages =
            milestones.map(|milestones| spans(milestones).map(|(from, to): (_, Duration)| to.saturating_sub(from)));
        stages.iter().flatten().zip(&self.usage.stages).for_each(|(&time, times)| times.record(time));

        let excess = took.saturating_sub(caller.expected_wait.take());
        if self.shard.live().live.slow_request.is_some_and(|limit| excess > limit) && self.may_log_slow(now) {
            let (client_id, user) =
                (caller.with_account(|account| account.client_id.clone()).unwrap_or_default(), caller.user());
            let [queue, disk, replication] = [0, 1, 2].map(|stage| stages.map(|all| tracing::field::debug(all[stage])));
            let peer = caller.peer;
            warn!(target: "bobbin::slow", ?api, ?took, queue, disk, replication, error, %peer, ?user, ?client_id, "a slow request");
        }
    }

    fn may_log_slow(&self, now: Duration) -> bool {
        self.usage.slow.update(|(second, count)| {
            (now.as_secs(), if second == now.as_secs() { count.saturating_add(1) } else { 1 })
        });
        self.usage.slow.get().1 <= SLOW_LINES_PER_SECOND
    }
}
