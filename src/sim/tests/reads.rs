//! Reads and searches by time, against a list of all that was sent.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::fixture::Machine;
use crate::protocol::testing::BatchBuilder;
use crate::sim::explore::seeds;
use crate::sim::node::Node;
use crate::storage::ReadLimit;
use crate::types::{Offset, PartitionId};

#[derive(Clone, Debug)]
enum Action {
    /// Timestamps drift upwards, and each lies up to this far off the drift.
    Append {
        value_len: usize,
        jitters: Vec<i64>,
        waits: bool,
    },
    Read {
        from: Index,
        below: Index,
        max_bytes: usize,
        at_least_one: bool,
    },
    Find {
        near: Index,
        off_by: i64,
        below: Index,
    },
}

fn action() -> impl Strategy<Value = Action> {
    let value_len = prop_oneof![6 => 0..300_usize, 1 => 0..4000_usize];
    let max_bytes = prop_oneof![0..400_usize, 0..40_000_usize];
    prop_oneof![
        2 => (value_len, prop::collection::vec(0..200_i64, 1..4), any::<bool>())
            .prop_map(|(value_len, jitters, waits)| Action::Append { value_len, jitters, waits }),
        1 => (any::<(Index, Index, bool)>(), max_bytes)
            .prop_map(|((from, below, at_least_one), max_bytes)| Action::Read { from, below, max_bytes, at_least_one }),
        1 => (any::<(Index, Index)>(), -1..2_i64).prop_map(|((near, below), off_by)| Action::Find { near, off_by, below }),
    ]
}

/// `times` has the timestamp of each offset.
async fn perform(node: &Node, id: PartitionId, times: &mut Vec<i64>, action: &Action) {
    let (store, log) = (node.partitions.store(id), node.partitions.log(id));
    let ledger = node.partitions.history.borrow().ledger(id);
    // Half of the limits are the end of the log. All fall between batches.
    let limit_at = |index: &Index| {
        let batch = ledger.sent.get(index.index(2 * ledger.sent.len() + 1));
        batch.map_or(log.durable_offset(), |sent| sent.header.next_offset().min(log.durable_offset()))
    };
    match *action {
        Action::Append { value_len, ref jitters, waits } => {
            let mut batch = BatchBuilder::new();
            for jitter in jitters {
                let time = 5 * times.len() as i64 + jitter;
                batch = batch.record(None, &vec![times.len() as u8; value_len], time);
                times.push(time);
            }
            node.produce(id, batch.build());
            if waits {
                node.settle().await;
            }
        }
        Action::Read { from, below, max_bytes, at_least_one } => {
            let limit = ReadLimit { below: limit_at(&below), max_bytes, at_least_one };
            let mut from = Offset(from.index(limit.below.0 as usize + 1) as i64);
            // A consumer reads on from where it stopped, which takes another path.
            for _ in 0..3 {
                let (mut len, mut expected) = (0, from);
                for sent in ledger.since(from).iter().take_while(|sent| sent.header.next_offset() <= limit.below) {
                    if len + sent.bytes.len() > max_bytes && !(len == 0 && at_least_one) {
                        break;
                    }
                    (len, expected) = (len + sent.bytes.len(), sent.header.next_offset());
                }
                assert_eq!(node.partitions.read(id, from, limit).await, Ok(expected), "from {from}, {limit:?}");
                from = expected;
            }
        }
        Action::Find { near, off_by, below } => {
            let (time, below) = (times.get(near.index(times.len() + 1)).unwrap_or(&0) + off_by, limit_at(&below));
            let expected = (0..below.0).map(|offset| (Offset(offset), times[offset as usize])).find(|r| r.1 >= time);
            assert_eq!(store.reader.find_by_time(&log, time, below).await, Ok(expected), "time {time}, below {below}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: seeds(150).end as u32,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn reads_and_searches_agree_with_a_list(
        topic in prop::sample::select(&["plain", "long", "tiny"]),
        tail_cache_bytes in prop::sample::select(&[0, 20 << 10, 1 << 20]),
        window_bytes in prop::sample::select(&[4096, 16384]),
        lives in prop::collection::vec((prop::collection::vec(action(), 0..120), any::<bool>()), 1..4),
    ) {
        let ((mut machine, [id, _]), mut times) = (Machine::with_topic(topic), Vec::new());
        (machine.setup.tuning.tail_cache_bytes, machine.setup.tuning.window_bytes) = (tail_cache_bytes, window_bytes);
        for (actions, stops_cleanly) in lives {
            machine.run(async |node| {
                for action in &actions {
                    perform(node, id, &mut times, action).await;
                }
                node.settle().await;
                if stops_cleanly {
                    node.stop().await.unwrap();
                }
            });
            machine.cut_power();
        }
        machine.verify();
    }
}
