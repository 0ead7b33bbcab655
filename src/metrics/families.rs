//! Every metric. The table also writes the reference in docs/monitoring.md.

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Counter,
    Gauge,
    Histogram,
}

pub struct Family<const LABELS: usize> {
    pub name: &'static str,
    pub kind: Kind,
    pub labels: [&'static str; LABELS],
    pub help: &'static str,
}

macro_rules! families {
    ($($constant:ident: $kind:ident $name:literal [$($label:ident),*] $help:literal,)+) => {
        $(pub static $constant: Family<{ <[&str]>::len(&[$(stringify!($label)),*]) }> =
            Family { name: concat!("bobbin_", $name), kind: Kind::$kind, labels: [$(stringify!($label)),*], help: $help };)+

        #[cfg(test)]
        fn reference() -> String {
            [$(format!("| `{}` | {:?} | {} | {} |\n", $constant.name, $constant.kind, $constant.labels.join(", "), $help)),+].concat()
        }
    };
}

families! {
    BUILD: Gauge "build_info" [version] "Always 1.",
    START_TIME: Gauge "start_time_seconds" [] "When the process started, in seconds since the epoch.",
    READY: Gauge "ready" [] "1 if /readyz succeeds.",
    RESIDENT_BYTES: Gauge "resident_bytes" [] "The memory that the process has in use.",
    MEMORY_BUDGET: Gauge "memory_budget_bytes" [] "memory.budget.bytes.",
    COORDINATOR_MEMORY: Gauge "coordinator_memory_bytes" [] "What groups, offsets and transactional ids take of that.",

    REQUESTS: Counter "requests_total" [api] "Requests that have been served.",
    REQUEST_ERRORS: Counter "request_errors_total" [api, error] "Responses with an error, by the first that they hold.",
    REQUEST_SECONDS: Histogram "request_seconds" [api] "From the end of a request to its response, waits for records included.",
    PRODUCE_SECONDS: Histogram "produce_stage_seconds" [stage] "A produce's time until its append (queue), then until the leader's sync (disk), then until its answer (replication).",
    REQUEST_BYTES: Counter "request_bytes_total" [api] "Bytes received from clients.",
    RESPONSE_BYTES: Counter "response_bytes_total" [api] "Bytes sent to clients.",
    THROTTLE_SECONDS: Counter "throttle_seconds_total" [] "How long quotas have told clients to wait.",
    DENIALS: Counter "authorization_denials_total" [] "Operations that the ACLs have refused, whether or not they were logged.",
    CONNECTIONS: Gauge "connections" [] "Open connections of clients.",
    CONNECTIONS_REFUSED: Counter "connections_refused_total" [] "Connections that were closed at once, for a limit.",

    CONTROLLER_CONNECTED: Gauge "controller_connected" [] "1 while this broker has a session with the active controller.",
    ACTIVE_CONTROLLER: Gauge "active_controller" [] "1 on the controller that leads the quorum.",
    QUORUM_TERM: Gauge "quorum_term" [] "Rises with each election of the quorum.",
    QUORUM_VOTERS: Gauge "quorum_voters" [] "The quorum's voters.",
    QUORUM_LIVE_VOTERS: Gauge "quorum_live_voters" [] "Those that this controller is linked to, itself included.",
    LIVE_BROKERS: Gauge "live_brokers" [] "The cluster's brokers that are not fenced.",
    FENCED_BROKERS: Gauge "fenced_brokers" [] "The cluster's brokers that are registered and down.",
    OFFLINE_PARTITIONS: Gauge "offline_partitions" [] "The cluster's partitions that have no leader.",
    MOVING_PARTITIONS: Gauge "reassigning_partitions" [] "The cluster's partitions that are being reassigned.",

    REPLICAS: Gauge "replicas" [] "Replicas on this broker.",
    LEADERS: Gauge "leaders" [] "Partitions that this broker leads.",
    UNDER_REPLICATED: Gauge "under_replicated_partitions" [] "Of those, the ones with fewer in-sync replicas than their factor.",
    UNDER_MIN_ISR: Gauge "under_min_isr_partitions" [] "Of those, the ones that refuse acks=all.",
    OFFLINE_REPLICAS: Gauge "offline_replicas" [] "Replicas on this broker that are damaged, or take no writes.",
    ISR_CHANGES: Counter "isr_changes_total" [change] "Followers that left (shrink) or joined (expand) an ISR that this broker leads.",
    TRUNCATED_OFFSETS: Counter "truncated_offsets_total" [] "Offsets that replicas have cut although they may have been acknowledged, as after an unclean election.",
    TRUNCATED_BYTES: Gauge "truncated_kept_bytes" [] "The size of the files in which their records are kept.",
    THROTTLED_BYTES: Counter "throttled_copy_bytes_total" [throttle] "Bytes copied under the leader, follower and directory throttles.",

    PARTITION_BYTES: Gauge "partition_bytes" [topic, partition] "The size of this broker's replica.",
    PARTITION_START: Gauge "partition_start_offset" [topic, partition] "Its first offset.",
    PARTITION_HIGH_WATERMARK: Gauge "partition_high_watermark" [topic, partition] "Its high watermark, whose rate is that of the records.",
    PARTITIONS_OMITTED: Gauge "partitions_without_series" [] "Replicas past metrics.partitions.max.",
    CONSUMER_LAG: Gauge "consumer_lag" [group, topic] "Records past the committed offsets, of the groups that this broker coordinates.",

    LOG_BYTES: Gauge "log_dir_used_bytes" [dir] "The size of the replicas in a log directory.",
    LOG_DIR_SIZE: Gauge "log_dir_size_bytes" [dir] "The size of its file system.",
    LOG_DIR_FREE: Gauge "log_dir_free_bytes" [dir] "What is free of that.",
    LOG_DIR_INODES: Gauge "log_dir_inodes" [dir] "How many files its file system can hold, if that is limited.",
    LOG_DIR_FREE_INODES: Gauge "log_dir_free_inodes" [dir] "How many of those are free.",
    LOG_DIR_FAILED: Gauge "log_dir_failed" [dir] "1 if it is offline, or a write to it has failed.",
    LOG_DIR_FULL: Gauge "log_dir_full" [dir] "1 while it refuses writes for lack of room.",
    LOG_DIR_STALLED: Gauge "log_dir_stalled" [dir] "1 while a read or write there has taken longer than log.dir.stall.timeout.ms.",
    SYNC_SECONDS: Histogram "sync_seconds" [dir] "Synced writes to journals and segments.",
    JOURNAL_BYTES: Gauge "journal_used_bytes" [dir] "What the journals hold that no checkpoint covers.",
    CHECKPOINTS: Counter "checkpoints_total" [dir] "Checkpoints that have ended. Each shard takes its own.",
    READS: Counter "cache_reads_total" [outcome] "Consumers' reads of a partition that found their batches among the recent ones (hit), or not (miss).",
    CLEANER_DUE: Gauge "cleaner_due_partitions" [work] "Partitions that wait for compaction or retention.",
    CLEANER_FAILING: Gauge "cleaner_failing_partitions" [work] "Partitions whose last compaction or retention failed.",
    SCRUBBED_BYTES: Counter "scrubbed_bytes_total" [dir] "What the scrubber has read.",
    SCRUB_DAMAGE: Counter "scrub_damage_total" [dir, file] "Segments and indexes that the scrubber found damaged or could not read.",
    SCRUB_ENDED: Gauge "scrub_ended_timestamp_seconds" [dir] "When a shard last ended a pass of the scrubber, or 0.",
    COMPACTIONS_RUNNING: Gauge "compactions_running" [] "Compactions under way.",
    COMPACTIONS: Counter "compactions_total" [] "Compactions that have ended.",

    SHARD_CPU: Counter "shard_cpu_seconds_total" [shard] "The CPU time of a shard's thread. Its rate is the shard's load.",
    ZERO_COPY_BYTES: Counter "zero_copy_bytes_total" [] "Bytes that sockets took without a copy, by either path.",
    SOCKET_SENT_BYTES: Counter "socket_sent_bytes_total" [path] "Bytes sent to clients and other nodes: by copy, msg_zerocopy, vmsplice or tls.",
    SHARD_BUFFERS: Gauge "shard_buffer_bytes" [shard] "The batches that a shard holds in memory.",
    SHARD_STALLS: Histogram "shard_stall_seconds" [shard] "How late a shard runs its most urgent task, sampled ten times a second.",
}

#[test]
fn the_reference_of_metrics_is_current() {
    const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/monitoring.md");
    const HEAD: &str = "| Name | Type | Labels | Meaning |\n|---|---|---|---|\n";
    let page = std::fs::read_to_string(PAGE).unwrap();
    let current = format!("{}{HEAD}{}", page.split_once(HEAD).expect("the page has lost its table").0, reference());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, current).unwrap();
    } else {
        assert!(page == current, "docs/monitoring.md is stale: run `UPDATE_DOCS=1 cargo test reference`");
    }
}
