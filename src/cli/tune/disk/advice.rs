//! From a disk's figures to settings. These are rules of thumb, and each says what it assumes.

use serde::Serialize;

use super::probe::Measured;

/// Flash with power-loss protection is far below this, and a spinning disk above.
const SLOW_SYNC_US: u64 = 2000;
/// Large writes count as disturbing if they stretch the p99 of small ones this many times.
const DISTURBING: u64 = 4;

#[derive(Serialize)]
pub struct Suggestion {
    pub setting: &'static str,
    pub value: u64,
    pub reason: &'static str,
}

pub fn suggestions(measured: &Measured) -> Vec<Suggestion> {
    let share = |parts: f64| ((measured.write_mib_per_second / parts) as u64).max(1) << 20;
    let (value, reason) = match measured.busy_sync.p99_us > DISTURBING * measured.sync.p99_us {
        true => (share(10.0), "A tenth of the write rate, since large writes delay small ones here."),
        false => (share(4.0), "A quarter of the write rate, since large writes hardly delay small ones here."),
    };
    vec![
        Suggestion { setting: "log.cleaner.io.max.bytes.per.second", value, reason },
        Suggestion {
            setting: "linger.ms (producers)",
            value: measured.sync.p50_us / 1000,
            reason: "One sync, in whole milliseconds: a batch sent sooner waits for the sync before it.",
        },
    ]
}

pub fn findings(measured: &Measured, is_in_memory: bool) -> Vec<String> {
    let sync_us = measured.sync.p50_us;
    let slow =
        format!("A sync takes {sync_us} µs, and every produce waits for one. Use flash with power-loss protection.");
    let volatile = "The directory is in memory, so nothing in it survives a power cut.".to_owned();
    [is_in_memory.then_some(volatile), (sync_us > SLOW_SYNC_US).then_some(slow)].into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::super::probe::Latency;
    use super::*;

    fn disk(sync_us: u64, busy_sync_us: u64) -> Measured {
        let latency = |us| Latency { p50_us: us, p99_us: us, writes: 100 };
        let (sync, busy_sync) = (latency(sync_us), latency(busy_sync_us));
        Measured { write_mib_per_second: 1000.0, read_mib_per_second: 1000.0, sync, busy_sync }
    }

    #[test]
    fn the_cleaner_gets_less_of_a_disk_on_which_it_would_delay_commits() {
        assert_eq!(suggestions(&disk(100, 200))[0].value, 250 << 20);
        assert_eq!(suggestions(&disk(100, 900))[0].value, 100 << 20);
    }

    #[test]
    fn slow_syncs_and_memory_are_findings() {
        assert!(findings(&disk(100, 200), false).is_empty());
        assert!(findings(&disk(8000, 9000), false)[0].contains("8000 µs"));
        assert!(findings(&disk(1, 1), true)[0].contains("power cut"));
    }
}
