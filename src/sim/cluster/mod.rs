//! Whole clusters of production nodes on simulated hosts, with clients that speak Kafka's protocol to them.
//! docs/internals/simulation.md says what runs and what is checked.

mod checks;
mod client;
mod faults;
mod member;
mod process;
mod run;
mod shape;
mod tests;
mod workload;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use self::checks::Audit;
use self::member::Member;
use self::shape::Shape;
use super::drive::Drive;
use super::executor::Sim;
use super::world::{Host, World};
use crate::env::{Env, Priority};

/// Simulated time. With no fault in force, whatever takes longer than this is stuck.
const PATIENCE: Duration = Duration::from_secs(20);
const LOOK_INTERVAL: Duration = Duration::from_millis(10);

pub struct Cluster {
    pub world: World,
    pub shape: Shape,
    pub audit: Rc<Audit>,
    pub members: Vec<Rc<Member>>,
    /// Runs the clients and the faults. No partition cuts it off, so clients also reach deposed leaders.
    outside: Rc<Host>,
    /// How often each thing of note has happened.
    tally: RefCell<BTreeMap<String, usize>>,
}

impl Cluster {
    /// No node runs yet.
    fn new(seed: u64, shape: Shape) -> Rc<Self> {
        let (world, audit) = (World::new(seed), Rc::new(Audit::default()));
        world.net.window_bytes.set(shape.window_bytes);
        let members = shape.nodes().map(|id| Member::new(id, &world, shape.clone(), audit.clone())).collect();
        let outside = world.add_host("outside", Drive::with_dirs(&[]));
        outside.start();
        Rc::new(Self { world, shape, audit, members, outside, tally: RefCell::default() })
    }

    pub fn node(&self, id: i32) -> &Rc<Member> {
        self.members.iter().find(|member| member.id.0 == id).expect("the shape has this node")
    }

    pub fn start_all(&self) {
        self.members.iter().for_each(|member| member.start_if_down());
    }

    pub fn sim(&self) -> Sim {
        self.outside.sim().expect("nothing ends the outside's process")
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.sim().spawn(Priority::Data, task);
    }

    pub fn cut(&self, one: i32, other: i32) {
        self.world.net.cut(&self.node(one).host.name, &self.node(other).host.name);
    }

    pub fn cut_one_way(&self, from: i32, to: i32) {
        self.world.net.cut_one_way(&self.node(from).host.name, &self.node(to).host.name);
    }

    /// From the other nodes, and not from clients.
    pub fn isolate(&self, node: i32) {
        self.shape.nodes().filter(|&other| other != node).for_each(|other| self.cut(node, other));
    }

    pub fn heal(&self) {
        self.world.net.heal();
    }

    /// The voter that is active in the latest term.
    pub fn controller(&self) -> Option<i32> {
        let terms = self.members.iter().filter_map(|member| Some((member.quorum()?.active_term()?, member.id.0)));
        terms.max().map(|(_, node)| node)
    }

    pub fn below(&self, bound: usize) -> usize {
        self.world.below(bound)
    }

    pub fn one_in(&self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn some_ms(&self, range: Range<u64>) -> Duration {
        Duration::from_micros(1000 * range.start + self.below(1000 * (range.end - range.start) as usize) as u64)
    }

    pub fn count(&self, what: impl Into<String>) {
        *self.tally.borrow_mut().entry(what.into()).or_default() += 1;
    }

    /// Waits until `look` has no objection, and fails with its last one if that takes too long.
    pub async fn eventually<T>(&self, mut look: impl AsyncFnMut() -> Result<T, String>) -> T {
        // A follower that was slow twice is kept out for longer than the usual patience.
        let leaves_slow_out = self.shape.settings.iter().any(|(key, _)| *key == "replica.slow.sync.ms");
        let deadline = self.world.now() + PATIENCE * if leaves_slow_out { 3 } else { 1 };
        loop {
            match look().await {
                Ok(found) => return found,
                Err(objection) => assert!(self.world.now() < deadline, "stuck: {objection}"),
            }
            self.world.sleep(LOOK_INTERVAL).await;
        }
    }

    pub async fn until(&self, what: &str, holds: impl Fn() -> bool) {
        self.eventually(async || holds().then_some(()).ok_or_else(|| format!("waiting until {what}"))).await;
    }
}
