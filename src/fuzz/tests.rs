//! A short pass over every target, the same on every run.

use std::panic::catch_unwind;

use fastrand::Rng;

use super::*;

const INPUTS_PER_CASE: usize = 200;

fn mutate(seed: &[u8], other: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut input = seed.to_vec();
    for _ in 0..rng.u8(1..4) {
        let (at, any) = (rng.usize(..=input.len()), rng.u8(..));
        let byte = rng.choice([0, 1, 2, 0x7f, 0x80, 0xff, any]).expect("there are choices");
        let (removed, added) = match rng.u8(..10) {
            0 => (0, vec![byte]),
            1 => (rng.usize(1..9), Vec::new()),
            2 => (usize::MAX, Vec::new()),
            3 => (usize::MAX, other[rng.usize(..=other.len())..].to_vec()),
            4 => (4, vec![byte, 0xff, 0xff, 0xff]),
            5 => (8, i64::MAX.to_be_bytes().into()),
            _ => (1, vec![byte]),
        };
        input.splice(at..input.len().min(at.saturating_add(removed)), added);
    }
    input
}

/// A seed that is refused would leave the fuzzer outside the parser.
fn pass(target: &Target, inputs_per_case: usize) {
    for (number, case) in target.0.iter().enumerate() {
        let (seeds, mut rng) = ((case.seeds)(), Rng::with_seed(number as u64));
        let accepts = |input: &[u8]| {
            let input = [&[number as u8], input].concat();
            catch_unwind(|| target.run(&input)).unwrap_or_else(|_| panic!("the input was {}", input.escape_ascii()))
        };
        assert!(!seeds.is_empty(), "case {number} has no seeds");
        seeds.iter().for_each(|seed| assert!(accepts(seed), "case {number} refuses {}", seed.escape_ascii()));
        for _ in 0..inputs_per_case {
            let [seed, other] = [(); 2].map(|()| &seeds[rng.usize(..seeds.len())]);
            accepts(&mutate(seed, other, &mut rng));
        }
    }
}

macro_rules! passes {
    ($($test:ident: $target:ident * $times:literal,)+) => {$(
        #[test]
        fn $test() {
            pass(&$target, $times * INPUTS_PER_CASE);
        }
    )+};
}

passes! {
    changed_batches_cause_no_panic: BATCHES * 2,
    changed_frames_cause_no_panic: FRAMES * 1,
    changed_indexes_cause_no_panic: INDEXES * 2,
    changed_journals_cause_no_panic: JOURNAL * 1,
    changed_properties_cause_no_panic: PROPERTIES * 1,
    changed_records_cause_no_panic: RECORDS * 2,
    changed_requests_cause_no_panic: REQUESTS * 25,
    changed_logins_cause_no_panic: SASL * 1,
    changed_snapshots_cause_no_panic: SNAPSHOTS * 1,
}
