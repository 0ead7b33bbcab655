//! Shows that the power-cut test notices the removal of each sync.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use fastrand::Rng;

use super::power_cuts::ACTIONS;
use crate::sim::explore::{CLEANING, Crash, FOLLOWING, Failure, IN_BULK, Life, World};
use crate::sim::step::{OF_MOVES, Op, Site, Step};

const SYNC_CALLS: [&str; 4] = [".write_synced(", ".write_whole_synced(", ".sync(", ".sync_dir("];
/// No record depends on its two syncs. Without them, a power cut could cast doubt on replicas that are whole.
const REGISTER: &str = "src/storage/unsynced/register.rs";
const SEARCH_SEEDS: u64 = 40;

/// Each with the first seed of the first kind of workload that reaches it.
fn sites_reached() -> Result<BTreeMap<Site, u64>, Failure> {
    let mut sites = BTreeMap::new();
    for (seed, first) in [(0, 0), (1, 0), (IN_BULK, 0), (CLEANING, CLEANING), (FOLLOWING, FOLLOWING)] {
        let life = World::new(seed, None).live(ACTIONS)?;
        let is_cut = |step: &Step| matches!(step.op, Op::Sync(site) if site.call.file().contains("truncation"));
        let in_a_cut = life.points.iter().position(|point| point.next.as_ref().is_some_and(is_cut));
        let mut steps = life.trace.clone();
        for kill in (1..8).map(|eighth| life.points.len() * eighth / 8).chain(in_a_cut) {
            steps.extend(life.crash(kill, Crash::Kill).live(0)?.trace);
        }
        for step in steps {
            if let Op::Sync(site) | Op::Defer(site) = step.op {
                sites.entry(site).or_insert(first);
            }
        }
    }
    Ok(sites)
}

fn calls_in(path: &Path, out: &mut BTreeSet<(String, u32)>) {
    let full = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    if full.is_dir() {
        return fs::read_dir(full).unwrap().for_each(|entry| calls_in(&path.join(entry.unwrap().file_name()), out));
    }
    for (line, number) in fs::read_to_string(full).unwrap().lines().zip(1..) {
        if SYNC_CALLS.iter().any(|call| line.contains(call)) && !OF_MOVES.iter().any(|call| line.contains(call)) {
            out.insert((path.display().to_string(), number));
        }
    }
}

#[test]
fn the_workloads_reach_every_sync_in_the_source() -> Result<(), Failure> {
    let mut written = BTreeSet::new();
    ["src/storage", "src/controller/quorum"].iter().for_each(|dir| calls_in(Path::new(dir), &mut written));
    let (of_register, written): (BTreeSet<_>, BTreeSet<_>) =
        written.into_iter().partition(|(file, _)| file == REGISTER);
    assert_eq!(of_register.len(), 2);
    // These workloads damage nothing. The tests of repairs cut the power at each step of one.
    let written = BTreeSet::from_iter(written.into_iter().filter(|(file, _)| !file.contains("/repair")));
    let reached: BTreeSet<_> =
        sites_reached()?.keys().map(|site| (site.call.file().to_owned(), site.call.line())).collect();
    assert_eq!(written, reached);
    Ok(())
}

#[test]
fn the_removal_of_any_sync_is_caught() -> Result<(), Failure> {
    let sites = sites_reached()?;
    let mut missed = Vec::new();
    for (&site, &first) in &sites {
        let Err(failure) = (first..first + SEARCH_SEEDS).try_for_each(|seed| search(seed, site)) else {
            missed.push(site);
            continue;
        };
        println!("without {site:?}: {}", format!("{failure:?}").lines().next().unwrap());
        // The same crashes must be harmless with the sync in place.
        World::new(failure.seed, None).after(&failure.legs)?.live(failure.actions)?;
    }
    assert!(missed.is_empty(), "nothing depends on {missed:?}");
    println!("{} sync sites caught", sites.len());
    Ok(())
}

/// The crashes of the power-cut tests, narrowed to the moments at which the removal has left something at risk.
fn search(seed: u64, site: Site) -> Result<(), Failure> {
    let mut rng = Rng::with_seed(seed);
    let life = World::new(seed, Some(site)).live(ACTIONS)?;
    cut_where_exposed(&life, 40, &mut rng)?;
    // Some syncs matter only for what a killed process left unsynced, or had in its journal.
    let is_before_sync = |kind: &Option<(Op, _)>| matches!(kind, Some((Op::Sync(_), _)));
    for (_, steps) in life.points_by_kind().iter().filter(|(kind, _)| is_before_sync(kind)) {
        for &step in rng.choose_multiple(steps, 1 + steps.len() / 8) {
            cut_where_exposed(&life.crash(step, Crash::Kill).live(0)?, 4, &mut rng)?;
        }
    }
    Ok(())
}

fn cut_where_exposed(life: &Life, tries: u64, rng: &mut Rng) -> Result<(), Failure> {
    let exposed: Vec<_> = (0..life.points.len()).filter(|&step| life.points[step].drive.is_exposed()).collect();
    for way in 1..=tries {
        let Some(&step) = rng.choice(&exposed) else { break };
        life.crash(step, Crash::PowerCut(way)).check()?;
    }
    Ok(())
}
