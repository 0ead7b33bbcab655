//! Crashes at every step of seeded workloads, and again in what follows.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use fastrand::Rng;

use crate::sim::explore::{CLEANING, Crash, FOLLOWING, Failure, Life, World, mixed_seeds};
use crate::sim::history::LONG_GAP;
use crate::sim::step::Op;

pub const ACTIONS: usize = 70;
const LATER_ACTIONS: usize = 8;
const SEEDS: u64 = 8;

#[test]
fn a_power_cut_at_any_step_loses_nothing() -> Result<(), Failure> {
    let mut cuts = 0;
    for seed in mixed_seeds(SEEDS) {
        let first = World::new(seed, None).live(ACTIONS)?;
        // This one works on recovered logs, and writes over an earlier run's journal.
        let second = first.crash(first.points.len() * 3 / 4, Crash::PowerCut(1)).live(ACTIONS / 2)?;
        for life in [first, second] {
            (0..life.points.len()).try_for_each(|step| life.crash(step, Crash::PowerCut(1)).check())?;
            cuts += life.points.len();
        }
    }
    println!("{cuts} power cuts");
    Ok(())
}

#[test]
fn a_kill_at_any_step_and_a_power_cut_after_it_lose_nothing() -> Result<(), Failure> {
    let mut kills = 0;
    for seed in mixed_seeds(SEEDS) {
        let (life, mut rng) = (World::new(seed, None).live(ACTIONS)?, Rng::with_seed(seed));
        for step in 0..life.points.len() {
            let recovery = life.crash(step, Crash::Kill).live(0)?;
            recovery.crash(rng.usize(..recovery.points.len()), Crash::PowerCut(1)).check()?;
        }
        kills += life.points.len();
    }
    println!("{kills} kills");
    Ok(())
}

#[test]
fn a_power_cut_at_any_step_of_recovery_loses_nothing() -> Result<(), Failure> {
    let mut cuts = 0;
    for seed in mixed_seeds(SEEDS) {
        let (life, mut rng) = (World::new(seed, None).live(ACTIONS)?, Rng::with_seed(seed));
        for crash in [Crash::Kill, Crash::PowerCut(1), Crash::Kill] {
            let recovery = life.crash(rng.usize(..life.points.len()), crash).live(0)?;
            for step in 0..recovery.points.len() {
                recovery.crash(step, Crash::PowerCut(1)).check()?;
            }
            cuts += recovery.points.len();
        }
    }
    println!("{cuts} power cuts");
    Ok(())
}

#[test]
fn crash_after_crash_with_work_between_loses_nothing() -> Result<(), Failure> {
    let mut crashes = 0;
    for seed in mixed_seeds(SEEDS) {
        let (first, mut rng) = (World::new(seed, None).live(ACTIONS)?, Rng::with_seed(seed));
        for steps in first.points_by_kind().values() {
            let mut world = first.crash(steps[rng.usize(..steps.len())], Crash::Kill);
            for crash in [[Crash::Kill, Crash::PowerCut(1)][rng.usize(..2)], Crash::PowerCut(1)] {
                let life = world.live(LATER_ACTIONS)?;
                world = life.crash(rng.usize(..life.points.len()), crash);
            }
            world.check()?;
            crashes += world.legs.len();
        }
    }
    println!("{crashes} crashes");
    Ok(())
}

#[test]
fn an_error_at_any_kind_of_step_loses_nothing() -> Result<(), Failure> {
    let mut errors = 0;
    for seed in mixed_seeds(SEEDS) {
        let (world, mut rng) = (World::new(seed, None), Rng::with_seed(seed));
        let mut by_kind = BTreeMap::<_, Vec<_>>::new();
        for (index, step) in world.live(ACTIONS)?.trace.iter().enumerate() {
            by_kind.entry((step.op, step.kind())).or_default().push(index);
        }
        for steps in by_kind.values() {
            let life = world.live_with_error(ACTIONS, steps[rng.usize(..steps.len())])?;
            // The first drops all that is unsynced, and so any failed write that was acknowledged.
            life.crash(0, Crash::PowerCut(0)).check()?;
            life.crash(0, Crash::Kill).check()?;
        }
        errors += by_kind.len();
    }
    println!("{errors} errors");
    Ok(())
}

#[test]
fn one_seed_gives_one_trace() -> Result<(), Failure> {
    let traces = |seed| {
        let first = World::new(seed, None).live(ACTIONS)?;
        let second = first.crash(first.points.len() / 2, Crash::PowerCut(1)).live(LATER_ACTIONS)?;
        Ok([(first.trace, first.log), (second.trace, second.log)])
    };
    assert!(traces(1)? == traces(1)?);
    assert!(traces(CLEANING)? == traces(CLEANING)?);
    assert!(traces(FOLLOWING)? == traces(FOLLOWING)?);
    assert!(traces(1)? != traces(3)?);
    Ok(())
}

#[test]
fn the_workloads_reach_every_path() -> Result<(), Failure> {
    let mut reached = BTreeMap::new();
    for seed in (0..SEEDS).chain(CLEANING..CLEANING + SEEDS / 2).chain(FOLLOWING..FOLLOWING + SEEDS / 2) {
        let first = World::new(seed, None).live(ACTIONS)?;
        let second = first.crash(first.points.len() - 1, Crash::PowerCut(1)).live(0)?;
        let restarts = [
            ("a clean stop", second.log.contains("clean_stop=true") && first.log.contains("message=checkpoint")),
            ("an unclean stop", second.log.contains("clean_stop=false")),
            ("a changed shard count", first.shards != second.shards),
            ("a recovery with shared syncs", second.trace.iter().any(|step| step.op == Op::SyncDeferred)),
            ("one shard", first.shards == 1),
            ("two shards", first.shards == 2),
        ];
        for (path, is_reached) in paths(&first).into_iter().chain(restarts) {
            *reached.entry(path).or_default() |= is_reached;
        }
    }
    reached.retain(|_, is_reached: &mut bool| !*is_reached);
    assert!(reached.is_empty(), "no workload reached {:?}", reached.keys());
    Ok(())
}

fn paths(life: &Life) -> Vec<(&'static str, bool)> {
    let steps = |op, kind| life.trace.iter().filter(move |step| step.op == op && step.kind() == kind);
    let has = |op, kind| steps(op, kind).next().is_some();
    let repeats = |op, kind, position| {
        let mut seen = BTreeSet::new();
        steps(op, kind).filter(|step| step.position == position).any(|step| !seen.insert(&step.path))
    };
    let base_of = |path: &Path| path.file_stem().unwrap().to_str().unwrap().parse::<i64>().unwrap();
    let journal_syncs = life.trace.iter().filter(|step| matches!(step.op, Op::Sync(_)) && step.kind() == ".journal");
    vec![
        ("a direct write", life.log.contains("direct=true for_checkpoint=false")),
        ("write-behind", life.log.contains("direct=false for_checkpoint=false")),
        ("a flush for a checkpoint", life.log.contains("for_checkpoint=true")),
        ("a commit of several runs", life.log.contains("runs=2")),
        ("a commit that only confirms", life.log.contains("runs=0")),
        ("a full journal", life.log.contains("the journal is full")),
        ("a wrapped ring", repeats(Op::Write, ".journal", 0)),
        ("prefill", steps(Op::Write, ".journal").count() > journal_syncs.count()),
        ("a roll", steps(Op::Create, ".log").any(|step| !step.path.ends_with("00000000000000000000.log"))),
        ("growth ahead of writes", has(Op::Allocate, ".log")),
        ("new logs that share their syncs", has(Op::SyncDeferred, "log directory")),
        ("a checkpoint", has(Op::Rename, ".checkpoint")),
        ("changes added to a file of states", steps(Op::Write, ".states").any(|step| step.position > 0)),
        ("a file of states written anew", has(Op::Remove, ".states")),
        ("an index spill onto an earlier one", steps(Op::Write, "index").any(|step| step.position > 0)),
        ("an index load", has(Op::Open, "index")),
        ("eviction from the tail cache", has(Op::Read, ".log")),
        ("eviction from the file cache", repeats(Op::Open, ".log", 0)),
        ("a deletion", has(Op::Remove, ".log")),
        ("retention", life.log.contains("deleting from")),
        ("a truncation", life.log.contains("message=truncating")),
        ("a swap on a follower", life.log.contains("message=truncating") && has(Op::Rename, ".cleaned")),
        ("a segment after a long gap", steps(Op::Create, ".log").any(|step| base_of(&step.path) > LONG_GAP)),
        ("a swap", has(Op::Rename, ".cleaned")),
        ("a compaction in one pass", life.log.contains("passes=1 ")),
        ("a compaction in several passes", (2..10).any(|passes| life.log.contains(&format!("passes={passes} ")))),
        ("space freed in steps", steps(Op::Truncate, ".log").any(|step| step.position == 0)),
        ("a name used again", repeats(Op::CreateDir, "partition directory", 0)),
        ("metadata snapshots after those of the first start", steps(Op::Rename, "snapshot").count() > 3),
        ("a second directory", steps(Op::Write, ".log").any(|step| step.path.starts_with("/data1"))),
    ]
}
