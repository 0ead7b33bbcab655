//! Runs a process once and keeps a copy of the world from before each step, so that a crash at any of them costs
//! only the recovery that follows.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use fastrand::Rng;

use super::contents::Luck;
use super::drive::Drive;
use super::executor::Executor;
use super::history::History;
use super::node::Setup;
use super::step::{Op, Site, Step};
use super::{logs, workload};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crash {
    /// What was not synced stays visible, and stays unsynced.
    Kill,
    /// The number picks one of the ways in which it can go.
    PowerCut(u64),
}

/// One process on the way to a world.
#[derive(Clone, Copy, Debug)]
pub struct Leg {
    pub actions: usize,
    /// The index of the crash point at which it ended.
    pub step: usize,
    pub crash: Crash,
}

#[derive(Clone)]
pub struct World {
    pub seed: u64,
    pub legs: Vec<Leg>,
    pub drive: Drive,
    pub history: History,
    removed_sync: Option<Site>,
    /// Follows from the seed and the legs.
    dice: u64,
}

/// The world just before a step. The last point of a life has no step.
pub struct Point {
    pub next: Option<Step>,
    pub drive: Drive,
    history: History,
}

pub struct Life {
    start: World,
    actions: usize,
    pub shards: u16,
    pub points: Vec<Point>,
    pub trace: Vec<Step>,
    pub log: String,
}

pub struct Failure {
    pub seed: u64,
    pub legs: Vec<Leg>,
    pub actions: usize,
    what: String,
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "seed {}, {} actions after {:?}: {}", self.seed, self.actions, self.legs, self.what)
    }
}

/// The seeds of a sweep. `BOBBIN_SEEDS` multiplies their number.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..usual * std::env::var("BOBBIN_SEEDS").map_or(1, |text| text.parse().expect("BOBBIN_SEEDS is a number"))
}

/// Seeds from this one on have topics that expire and are compacted.
pub const CLEANING: u64 = 1_000_000;

/// Seeds from this one on are a follower's.
pub const FOLLOWING: u64 = 2_000_000;

/// Two lives in five share their syncs as thousands of partitions would. This is the first seed that begins so.
pub const IN_BULK: u64 = 3;

/// Half of the seeds are plain, a quarter clean, and a quarter follow.
pub fn mixed_seeds(plain: u64) -> impl Iterator<Item = u64> {
    let from = |first: u64, usual| seeds(usual).map(move |seed| first + seed);
    from(0, plain).chain(from(CLEANING, plain / 2)).chain(from(FOLLOWING, plain / 2))
}

fn dirs(seed: u64) -> usize {
    1 + seed as usize % 2
}

impl World {
    pub fn new(seed: u64, removed_sync: Option<Site>) -> Self {
        let drive = Drive::with_dirs(&Setup::small(dirs(seed), 1).roots);
        Self { seed, legs: Vec::new(), drive, history: History::default(), removed_sync, dice: seed }
    }

    /// Goes the way that a `Failure` names.
    pub fn after(self, legs: &[Leg]) -> Result<Self, Failure> {
        legs.iter().try_fold(self, |world, leg| {
            let life = world.live(leg.actions)?;
            Ok(life.crash(leg.step.min(life.points.len() - 1), leg.crash))
        })
    }

    /// Starts a node, checks it against the history, and lets it do `actions` things.
    pub fn live(&self, actions: usize) -> Result<Life, Failure> {
        self.run(actions, true, None)
    }

    /// The same with no actions and no crash points.
    pub fn check(&self) -> Result<(), Failure> {
        self.run(0, false, None).map(drop)
    }

    /// Fails the step with that index in the trace. Requests may then fail, and so may the node.
    pub fn live_with_error(&self, actions: usize, step: usize) -> Result<Life, Failure> {
        self.run(actions, false, Some(step))
    }

    fn run(&self, actions: usize, keeps_points: bool, failing_step: Option<usize>) -> Result<Life, Failure> {
        let mut executor = Executor::new(self.dice, self.drive.clone());
        let (sim, history) = (executor.sim.clone(), Rc::new(RefCell::new(self.history.clone())));
        let points = Rc::new(RefCell::new(Vec::new()));
        sim.device().removed_sync.set(self.removed_sync);
        sim.device().before_each_step({
            let (points, history, mut steps) = (points.clone(), history.clone(), 0..);
            move |step, drive| {
                if keeps_points && step.op.changes_drive() {
                    let (next, drive, history) = (Some(step.clone()), drive.clone(), history.borrow().clone());
                    points.borrow_mut().push(Point { next, drive, history });
                }
                (steps.next() == failing_step).then_some(libc::EIO)
            }
        });
        let mut setup = workload::random_setup(&sim, dirs(self.seed), self.seed >= CLEANING);
        if (self.seed + self.legs.len() as u64) % 5 >= IN_BULK {
            setup.tuning.bulk_partitions = 1;
        }
        // From a file of states at every checkpoint to none at any.
        setup.tuning.inline_state_bytes = [0, 200, 500, usize::MAX][(self.seed as usize + self.legs.len()) % 4];
        let setup = Setup { follows: self.seed >= FOLLOWING, ..setup };
        let life = AssertUnwindSafe(|| executor.run(workload::live(&sim, &setup, &history, actions)));
        let (outcome, log) = logs::during(|| catch_unwind(life));
        let complaint = match outcome {
            Ok(Ok(0)) => None,
            Ok(_) if failing_step.is_some() => None,
            Ok(Ok(errors)) => Some(format!("{errors} requests failed")),
            Ok(Err(error)) => Some(error.to_string()),
            Err(panic) => Some(match panic.downcast::<String>() {
                Ok(message) => *message,
                Err(panic) => panic.downcast_ref::<&str>().copied().unwrap_or_default().to_owned(),
            }),
        };
        if let Some(complaint) = complaint {
            let what = format!("{complaint}\n{log}");
            return Err(Failure { seed: self.seed, legs: self.legs.clone(), actions, what });
        }
        let mut points = points.take();
        points.push(Point { next: None, drive: sim.device().drive.borrow().clone(), history: history.take() });
        Ok(Life { start: self.clone(), actions, shards: setup.shards, points, trace: sim.device().trace.take(), log })
    }
}

impl Life {
    pub fn crash(&self, step: usize, crash: Crash) -> World {
        let Point { drive, history, .. } = &self.points[step];
        let mut dice = Rng::with_seed(self.start.dice).u64(..) ^ step as u64;
        let mut drive = drive.clone();
        if let Crash::PowerCut(way) = crash {
            dice = Rng::with_seed(dice).u64(..) ^ way;
            drive.cut_power(if way == 0 { Luck::none() } else { Luck::from_seed(dice) });
        }
        let legs = [&self.start.legs[..], &[Leg { actions: self.actions, step, crash }]].concat();
        World { legs, drive, history: history.clone(), dice, ..self.start }
    }

    /// The crash points, grouped by what was about to happen. Taking from each group gives rare steps their turn.
    pub fn points_by_kind(&self) -> BTreeMap<Option<(Op, &'static str)>, Vec<usize>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (index, point) in self.points.iter().enumerate() {
            groups.entry(point.next.as_ref().map(|step| (step.op, step.kind()))).or_default().push(index);
        }
        groups
    }
}
