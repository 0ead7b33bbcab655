//! Random transactions, truncations and cleaning, with the power cut at random steps.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use super::rig::{NO_PRODUCER, Replica, Rig};
use crate::env::Clock;
use crate::protocol::marker::Outcome;
use crate::sim::explore::seeds;
use crate::sim::step::Step;
use crate::types::Offset;

const LIVES: usize = 6;
const ACTIONS: usize = 70;

async fn act(replica: &mut Replica, compacts: bool) {
    let (sim, log) = (replica.sim.clone(), replica.log.clone());
    let between = |low: i64, high: i64| low + sim.below((high - low) as usize + 1) as i64;
    let (producer, end, committed) = (between(0, 3), log.next_offset().0, replica.model.borrow().committed);
    match sim.below(40) {
        0..16 => replica.put(producer, sim.below(6) as u8),
        16..18 => replica.put(NO_PRODUCER, sim.below(6) as u8),
        18..30 => replica.end(producer, [Outcome::Abort, Outcome::Commit][sim.below(2)], sim.below(2) == 0),
        30..34 => replica.commit_to(between(committed, end)).await,
        34 => replica.checkpoint().await,
        35 => replica.truncate(between(committed, end)).await,
        36 | 37 if compacts => {
            replica.store.note_replicated(&log, log.committed_offset());
            sim.sleep(Duration::from_millis(sim.below(40) as u64)).await;
        }
        36 => replica.truncate(between((end - 25).max(log.start_offset().0 + 1).min(end), end)).await,
        37 => {
            replica.store.cleaner.raise_start(&log, Offset(between(0, committed))).unwrap();
            replica.checkpoint().await;
        }
        _ => replica.check().await,
    }
}

fn explore(compacts: bool) {
    for seed in seeds(25).map(|seed| seed * 100) {
        println!("seed {seed}");
        let mut rig = Rig::new(seed);
        (rig.config.compacted, rig.config.min_dirty_ratio, rig.config.delete_retention_ms) = (compacts, 0.01, 5);
        rig.setup.tuning.tail_cache_bytes = [0, 20 << 10][seed as usize / 100 % 2];
        rig.setup.tuning.cleaner.map_bytes = [0, 1 << 20, 1 << 20][seed as usize / 100 % 3];
        for _ in 0..LIVES {
            let moment = Rc::new(RefCell::new(None));
            rig.run(async |replica| {
                replica.check().await;
                let (mut steps, model, moment) = (replica.sim.below(150), replica.model.clone(), moment.clone());
                replica.sim.device().before_each_step(move |_, drive| {
                    if steps == 0 {
                        moment.replace(Some((drive.clone(), model.borrow().clone())));
                    }
                    steps = steps.wrapping_sub(1);
                    None
                });
                for _ in 0..ACTIONS {
                    act(replica, compacts).await;
                }
                replica.check().await;
            });
            if let Some(moment) = moment.take() {
                (rig.drive, rig.model) = moment;
            }
            rig.cut_power();
        }
    }
}

#[test]
fn readers_see_only_what_was_committed_through_cuts_trims_and_power_cuts() {
    explore(false);
}

#[test]
fn readers_see_each_keys_last_committed_value_through_compaction_and_power_cuts() {
    explore(true);
}

#[test]
fn a_power_cut_at_any_step_leaves_the_index_of_aborts_right() {
    let (mut cuts, mut index_writes) = (0, 0);
    for seed in seeds(4) {
        let (mut rig, compacts, points) = (Rig::new(seed), seed % 2 == 1, Rc::new(RefCell::new(Vec::new())));
        (rig.config.compacted, rig.config.min_dirty_ratio, rig.config.delete_retention_ms) = (compacts, 0.01, 5);
        rig.run(async |replica| {
            let (model, points) = (replica.model.clone(), points.clone());
            replica.sim.device().before_each_step(move |step, drive| {
                points.borrow_mut().extend(step.op.changes_drive().then(|| (drive.clone(), model.borrow().clone())));
                None
            });
            for _ in 0..2 * ACTIONS {
                act(replica, compacts).await;
            }
            let trace = replica.sim.device().trace.take();
            let is_index = |step: &&Step| step.path.extension().is_some_and(|extension| extension == "txnindex");
            index_writes += trace.iter().filter(is_index).filter(|step| step.op.changes_drive()).count();
        });
        for (drive, model) in points.take() {
            cuts += 1;
            let mut rig = Rig { drive, model, seed: cuts, ..rig.clone() };
            rig.cut_power();
            rig.run(async |replica| replica.check().await);
        }
    }
    println!("{cuts} power cuts, {index_writes} of them before a change of the index");
    assert!(index_writes > 0);
}
