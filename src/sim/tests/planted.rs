//! Breaks each rule of storage on purpose, and requires the checker to notice. The other tests run the same seeds and
//! scripts with the rules in force.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use super::damaged_segments::{JOURNAL, confirmed, journaled};
use super::fixture::{Machine, first_segment};
use super::power_cuts::ACTIONS;
use crate::sim::explore::{CLEANING, Crash, FOLLOWING, Failure, World};
use crate::types::planted::{Fault, plant};

/// Crashes at each step of one seed after another, until the checker says one of `complaints`.
fn assert_caught(fault: Fault, first_seed: u64, crash: Crash, complaints: &[&str]) {
    plant(fault);
    let mut points = 0;
    let search = |seed| -> Result<(), Failure> {
        let life = World::new(seed, None).live(ACTIONS)?;
        (0..life.points.len()).try_for_each(|step| {
            points += 1;
            match crash {
                Crash::Kill => life
                    .crash(step, crash)
                    .live(0)
                    .and_then(|next| next.crash(next.points.len() - 1, Crash::PowerCut(0)).check()),
                Crash::PowerCut(_) => life.crash(step, crash).check(),
            }
        })
    };
    // One seed may notice the fault by another of its effects.
    let failures = (first_seed..first_seed + 24).map(search).filter_map(Result::err);
    let complaint = failures
        .map(|failure| format!("{failure:?}").lines().next().unwrap().to_owned())
        .inspect(|complaint| println!("{complaint}"))
        .find(|complaint| complaints.iter().any(|expected| complaint.contains(expected)))
        .expect("nothing noticed the fault as it should");
    println!("{fault:?} is caught after {points} crash points: {complaint}");
}

const CUT: Crash = Crash::PowerCut(1);
const LOSS: &[&str] = &["is marked lost", "but was promised up to"];

#[test]
fn an_acknowledgement_ahead_of_a_direct_write_is_caught() {
    assert_caught(Fault::JournalPastDirectWrite, 0, CUT, LOSS);
}

#[test]
fn an_append_that_changes_the_bytes_before_it_is_caught() {
    assert_caught(Fault::PartialBlockForgotten, 0, CUT, LOSS);
}

#[test]
fn two_writes_in_flight_to_one_block_are_caught() {
    assert_caught(Fault::CommitDuringPrefill, 0, CUT, &["two writes in flight"]);
}

#[test]
fn a_journal_that_is_not_replayed_is_caught() {
    assert_caught(Fault::OnlyFirstJournal, 0, CUT, LOSS);
}

#[test]
fn serving_what_recovery_has_not_synced_is_caught() {
    assert_caught(Fault::RecoveryWithoutSync, 0, Crash::Kill, LOSS);
}

#[test]
fn an_append_before_a_truncation_is_durable_is_caught() {
    assert_caught(Fault::AppendDuringTruncation, FOLLOWING, CUT, LOSS);
}

#[test]
fn retention_ahead_of_the_checkpoint_is_caught() {
    assert_caught(Fault::RetentionWithoutCheckpoint, CLEANING, CUT, LOSS);
}

#[test]
fn a_swap_ahead_of_the_checkpoint_is_caught() {
    assert_caught(Fault::SwapWithoutCheckpoint, CLEANING, CUT, LOSS);
}

#[test]
fn a_short_log_that_is_served_as_whole_is_caught() {
    let ((mut cut, [id, _]), (mut flipped, _)) = (confirmed(), journaled());
    let position = cut.positions(id)[7];
    cut.drive.damage(&first_segment("long-0"), |bytes| bytes.truncate(position));
    flipped.flip(Path::new(JOURNAL), 800);
    let complaint = |mut machine: Machine| {
        let panic = catch_unwind(AssertUnwindSafe(|| machine.offline())).expect_err("nothing noticed the fault");
        *panic.downcast::<String>().unwrap()
    };
    plant(Fault::LossUnmarked);
    for complaint in [cut, flipped].map(complaint) {
        assert!(complaint.contains("but was promised up to"), "{complaint}");
    }
}
