//! Checkpoints of a log with many producers, whose state is in a file of its own.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::rig::{Replica, Rig};
use crate::env::Clock;
use crate::protocol::marker::Outcome::Commit;
use crate::sim::drive::Drive;
use crate::sim::executor::Executor;
use crate::storage::recovery;
use crate::types::Level;

const PRODUCERS: i64 = 200;

fn files(drive: &Drive, ending: &str) -> Vec<(PathBuf, u64)> {
    drive.files(Path::new("/data0/journal"), ending).unwrap()
}

async fn transact(replica: &mut Replica, producers: impl Iterator<Item = i64>) {
    producers.for_each(|producer| replica.transact(producer, 0, Commit));
    replica.commit_all().await;
    replica.checkpoint().await;
}

/// Killed after a checkpoint that has all producers, and a few that have one each.
fn with_many_producers(level: Level) -> Rig {
    let mut rig = Rig::new(0);
    rig.setup.tuning.level = level;
    rig.run(async |replica| {
        transact(replica, 0..PRODUCERS).await;
        for producer in 0..5 {
            transact(replica, producer..=producer).await;
        }
    });
    rig
}

#[test]
fn a_checkpoint_writes_what_has_changed_and_its_file_of_states_stays_bounded() {
    let mut rig = Rig::new(0);
    rig.config.segment_bytes = 8000;
    let known = rig.run(async |replica| {
        transact(replica, 0..PRODUCERS).await;
        let sim = replica.sim.clone();
        let only = |ending| <[_; 1]>::try_from(files(&sim.device().drive.borrow(), ending)).unwrap()[0].clone();
        let (mut last, mut written, mut rewrites) = (only(".states"), 0, 0);
        let first_len = last.1;
        for producer in 0..100 {
            transact(replica, producer..=producer).await;
            let states = only(".states");
            let is_new = states.0 != last.0;
            written += only("0.checkpoint").1 + states.1 - if is_new { 0 } else { last.1 };
            assert!(states.1 < 3 * first_len);
            (last, rewrites) = (states, rewrites + usize::from(is_new));
        }
        assert!(rewrites > 0 && written / 100 < first_len / 8, "{rewrites} {written} {first_len}");
        replica.log.producers().clone()
    });
    rig.cut_power();
    rig.run(async |replica| assert_eq!(*replica.log.producers(), known));
    assert_eq!(files(&rig.drive, ".states"), []);
}

#[test]
fn a_clean_stop_and_an_earlier_level_leave_no_file_of_states() {
    let mut stopped = Rig::new(0);
    stopped.run(async |replica| {
        transact(replica, 0..PRODUCERS).await;
        replica.store.close().await.unwrap();
    });
    for mut rig in [stopped, with_many_producers(Level::Three)] {
        assert_eq!(files(&rig.drive, ".states"), []);
        rig.run(async |replica| assert_eq!(replica.log.describe_producers().len() as i64, PRODUCERS));
    }
}

#[test]
fn damage_to_a_file_of_states_stops_start_up_but_a_torn_end_does_not() {
    let mut rig = with_many_producers(Level::LATEST);
    let (path, len) = files(&rig.drive, ".states").remove(0);
    let assert_refused = |harm: &dyn Fn(&mut Drive)| {
        let mut drive = rig.drive.clone();
        harm(&mut drive);
        let mut executor = Executor::new(0, drive);
        let (sim, setup) = (executor.sim.clone(), &rig.setup);
        let refusal = executor.run(recovery::recover(&sim, &setup.roots, &[], |_, _| false, 1, &setup.tuning));
        assert!(refusal.unwrap_err().to_string().contains(".states is damaged"));
    };
    for at in (0..len as usize).rev().step_by(997) {
        assert_refused(&|drive| drive.damage(&path, |bytes| bytes[at] ^= 1));
        assert_refused(&|drive| drive.damage(&path, |bytes| bytes.truncate(at)));
    }
    assert_refused(&|drive| drive.unlink(&path).unwrap());
    rig.drive.damage(&path, |bytes| bytes.extend([7; 100]));
    rig.run(async |replica| {
        assert_eq!(replica.log.describe_producers().len() as i64, PRODUCERS);
        replica.check().await;
    });
}

#[test]
fn a_file_of_states_is_written_anew_if_it_is_gone_or_half_an_hour_old() {
    for is_gone in [true, false] {
        let mut rig = Rig::new(0);
        rig.setup.tuning.space_interval = Duration::from_secs(3600);
        rig.setup.tuning.cleaner.backoff = Duration::from_secs(3600);
        rig.setup.tuning.cleaner.retention_interval = Duration::from_secs(3600);
        rig.run(async |replica| {
            transact(replica, 0..PRODUCERS).await;
            let sim = replica.sim.clone();
            let (path, _) = files(&sim.device().drive.borrow(), ".states").remove(0);
            if is_gone {
                sim.device().drive.borrow_mut().unlink(&path).unwrap();
            } else {
                sim.device().drive.borrow_mut().damage(&path, |bytes| bytes[100] ^= 1);
                sim.sleep(Duration::from_secs(30 * 60)).await;
            }
            transact(replica, 0..1).await;
        });
        rig.cut_power();
        rig.run(async |replica| assert_eq!(replica.log.describe_producers().len() as i64, PRODUCERS));
    }
}
