//! Seeded runs.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::sim::cluster::faults::FAULTS;
use crate::sim::cluster::run::run_seed;
use crate::sim::cluster::shape::Shape;
use crate::types::planted::{Fault, plant};

const USUAL_SEEDS: Range<u64> = 0..200;

/// One seed, or a range such as `1000..2000`.
fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("BOBBIN_CLUSTER_SEEDS").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("BOBBIN_CLUSTER_SEEDS is a number, or two with .. between");
    Some(text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to)))
}

#[test]
fn seeded_clusters_lose_nothing_and_recover() {
    let seeds = chosen_seeds().unwrap_or(USUAL_SEEDS);
    let (mut tally, mut failed) = (BTreeMap::<String, usize>::new(), Vec::new());
    for seed in seeds.clone() {
        let outcome = run_seed(seed);
        if seeds.end - seeds.start == 1 {
            println!("{}", outcome.as_ref().map_or_else(|failure| &failure.log, |trace| &trace.log));
        }
        match outcome {
            Ok(trace) => {
                *tally.entry("simulated ms".into()).or_default() += trace.time.as_millis() as usize;
                trace.tally.into_iter().for_each(|(what, count)| *tally.entry(what).or_default() += count);
            }
            Err(failure) => {
                println!("FAILED {failure:?}\n  to see its logs: scripts/simulate {seed}");
                failed.push(seed);
            }
        }
    }
    println!("seeds {seeds:?}: {tally:?}");
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    if seeds == USUAL_SEEDS {
        let faults = FAULTS.iter().map(|fault| format!("fault {fault:?}"));
        let operations = [
            "partition reassigned",
            "reassignment cancelled",
            "replica relocated",
            "voter removed and added",
            "pipelined request answered",
            "Classic member fenced",
            "Consumer member fenced",
        ];
        for what in faults.chain(operations.map(String::from)).chain(tally.keys().cloned()) {
            assert!(tally.get(&what) > Some(&0), "no seed has reached this: {what}");
        }
    }
}

#[test]
fn one_seed_gives_one_trace() {
    let trace = |seed| run_seed(seed).map(|trace| (trace.fingerprint, trace.log)).unwrap();
    // Another thread has other keys for its hash maps.
    let traces = || std::thread::spawn(move || [0, 1, 2].map(trace)).join().unwrap();
    let (first, again) = (traces(), traces());
    assert!(first == again);
    assert_ne!(first[0].0, first[1].0);
}

#[test]
fn seeds_catch_a_leader_that_does_not_compare_epochs() {
    plant(Fault::NoEpochTruncation);
    let failure = USUAL_SEEDS.into_iter().find_map(|seed| run_seed(seed).err()).expect("no seed has noticed");
    assert!(failure.what.starts_with("changed: "), "{failure:?}");
}

#[test]
fn seeds_catch_a_request_that_overtakes_a_produce() {
    plant(Fault::ProducesOvertaken);
    let mut seeds = USUAL_SEEDS.filter(|&seed| Shape::from_seed(seed).memory_bytes.is_some());
    let failure = seeds.find_map(|seed| run_seed(seed).err()).expect("no seed has noticed");
    assert!(failure.what.contains("it belongs to another request"), "{failure:?}");
}
