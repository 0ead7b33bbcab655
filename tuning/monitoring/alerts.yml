# Prometheus alert rules for one cluster, whose nodes are scraped as the job "bobbin".
groups:
  - name: bobbin
    rules:
      - alert: BobbinNodeDown
        expr: up{job="bobbin"} == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
          action: "Read the end of its log, which names a disk that has failed, and start it again. Run `bobbin cluster health` to see what depends on it."

      - alert: BobbinNodeRestarting
        expr: changes(bobbin_start_time_seconds[1h]) >= 3
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has restarted {{ $value }} times in an hour."
          action: "Its log says why each run ended. A node exits when its last log directory, or that of its metadata, fails."

      - alert: BobbinNotReady
        expr: bobbin_ready == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is not ready."
          action: "Its /readyz gives the reason. A long catch-up may be held back by a replication throttle."

      - alert: BobbinNoActiveController
        expr: sum(bobbin_active_controller) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No controller leads the quorum, so no leader can be replaced."
          action: "Start a majority of the voters. If they are gone for good, see `bobbin quorum recover --help`."

      - alert: BobbinControllerUnreachable
        expr: bobbin_controller_connected == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has no session with a controller, and serves from metadata that may be stale."
          action: "Its log says what each voter answers. If the other brokers have a controller, check this one's network."

      - alert: BobbinAcknowledgedRecordsCut
        expr: increase(bobbin_truncated_offsets_total[1h]) > 0 or bobbin_truncated_kept_bytes > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has cut records that may have been acknowledged."
          action: "Its log names the partitions. Read the files in truncated/ with `bobbin log dump --records`, produce again what is needed, and delete them."

      - alert: BobbinVoterDown
        expr: bobbin_quorum_live_voters < bobbin_quorum_voters and bobbin_active_controller == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A voter is not linked to the leader of the quorum."
          action: "Find it with `bobbin cluster voters list`. Start it, or add another voter and remove it."

      - alert: BobbinQuorumUnstable
        expr: changes(bobbin_quorum_term[15m]) > 5
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps seeing elections of the quorum."
          action: "Check the network between the voters and the disk of metadata.log.dir. Raise controller.quorum.fetch.timeout.ms if they are only slow."

      - alert: BobbinOfflinePartitions
        expr: max(bobbin_offline_partitions) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} partitions have no leader."
          action: "Start the brokers that `bobbin cluster health` names. If their disks are lost, use `bobbin partition recover`."

      - alert: BobbinUnderMinIsr
        expr: bobbin_under_min_isr_partitions > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} partitions led by {{ $labels.instance }} refuse acks=all."
          action: "Bring back the followers that `bobbin cluster health` names, and stop no other broker meanwhile."

      - alert: BobbinUnderReplicated
        expr: bobbin_under_replicated_partitions > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} partitions led by {{ $labels.instance }} lack a replica."
          action: "Find the follower with `bobbin cluster health`. If it runs, look at its sync times and at the replication throttles."

      - alert: BobbinIsrFlapping
        expr: changes(bobbin_isr_changes_total{change="shrink"}[30m]) > 5
        labels: { severity: warning }
        annotations:
          summary: "Followers of {{ $labels.instance }} keep dropping out of sync."
          action: "The active controller logs each change. Look at that follower's sync times, stalls and network."

      - alert: BobbinLogDirFailed
        expr: bobbin_log_dir_failed == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} is offline."
          action: "The broker's log gives the cause. Repair the disk and restart, or replace the disk and set log.dirs.lost."

      - alert: BobbinLogDirFull
        expr: bobbin_log_dir_full == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} is full, and refuses writes."
          action: "Lower a topic's retention, delete a topic, move replicas away or grow the disk. Writes resume by themselves."

      - alert: BobbinLogDirStalled
        expr: bobbin_log_dir_stalled == 1
        labels: { severity: critical }
        annotations:
          summary: "A write to {{ $labels.dir }} on {{ $labels.instance }} hangs."
          action: "Other replicas have taken over where there are any. Look at the kernel's log for the device."

      - alert: BobbinDiskFilling
        expr: bobbin_log_dir_free_bytes / bobbin_log_dir_size_bytes < 0.1 or predict_linear(bobbin_log_dir_free_bytes[1h], 4 * 3600) < 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} is nearly full, or will be in four hours."
          action: "Lower retention, trim a topic, or move replicas away. A full disk takes no writes until there is room."

      - alert: BobbinInodesRunningOut
        expr: bobbin_log_dir_free_inodes / bobbin_log_dir_inodes < 0.2
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} can hold few more files."
          action: "Raise segment.bytes or segment.ms, lower retention, or move replicas away. A disk without inodes counts as full."

      - alert: BobbinSlowDisk
        expr: histogram_quantile(0.99, rate(bobbin_sync_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Syncs in {{ $labels.dir }} on {{ $labels.instance }} take {{ $value | humanizeDuration }}."
          action: "Every acks=all write to its replicas waits for this disk. Look for other users of it, run `bobbin tune check`, or drain the broker."

      - alert: BobbinStorageErrors
        expr: sum by (instance) (rate(bobbin_request_errors_total{error=~"KafkaStorageError|CorruptMessage"}[5m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} answers with errors of storage or of checksums."
          action: "Its log names the file. If it names none, a producer or the network is damaging batches."

      - alert: BobbinShardSaturated
        expr: rate(bobbin_shard_cpu_seconds_total[5m]) > 0.85
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} is nearly always busy."
          action: "Find the cause with `bobbin cluster clients`. Spread a hot topic over more partitions, set a quota, or add cores."

      - alert: BobbinShardStalls
        expr: histogram_quantile(0.99, rate(bobbin_shard_stall_seconds_bucket[10m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} stalls."
          action: "Something else uses its core, or a cgroup throttles it. Run `bobbin tune check`."

      - alert: BobbinDamageFound
        expr: increase(bobbin_scrub_damage_total{file="segment"}[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The scrubber has found a damaged segment in {{ $labels.dir }} on {{ $labels.instance }}."
          action: "Check the disk. A replicated partition repairs itself. For any other, the broker's log gives the `bobbin log salvage` to run."

      - alert: BobbinCleanerFailing
        expr: bobbin_cleaner_failing_partitions > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.work }} of {{ $value }} partitions keeps failing on {{ $labels.instance }}."
          action: "The broker's log names each and the cause. They grow until it is removed."

      - alert: BobbinConsumerFallingBehind
        expr: bobbin_consumer_lag > 100000 and deriv(bobbin_consumer_lag[15m]) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.group }} is falling behind on {{ $labels.topic }}."
          action: "`bobbin group describe` shows how far off retention is. Add consumers, or lengthen the retention."

      - alert: BobbinConnectionsRefused
        expr: increase(bobbin_connections_refused_total[5m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} turns connections away."
          action: "Its log names the limit. Look for a client that leaks them with `bobbin cluster clients`, or raise the limit."
