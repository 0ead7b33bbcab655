//! What a shard needs of a coordinator. Time and requests come in; records, answers and jobs go out.

use std::time::Duration;

use super::batches::Batches;
use super::load::Replay;
use super::{Uncommitted, Waiter};
use crate::metadata::Image;
use crate::types::ErrorCode;

/// The state of a coordinator's partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Replicas {
    /// Nobody else can lead it.
    #[default]
    One,
    /// Another replica may have been elected, unknown to this one. A record that is committed shows that none had been.
    Enough,
    /// Too few are in sync and take writes, so nothing can be committed.
    TooFew,
}

/// The shard takes these after every call. Answers and jobs wait until the batches are committed.
pub struct Effects<Answer, Job> {
    pub batches: Batches,
    pub answers: Vec<(Waiter, Answer)>,
    /// These show nothing uncommitted, and so do not wait.
    pub prompt_answers: Vec<(Waiter, Answer)>,
    pub jobs: Vec<Job>,
}

impl<Answer, Job> Default for Effects<Answer, Job> {
    fn default() -> Self {
        Self { batches: Batches::default(), answers: Vec::new(), prompt_answers: Vec::new(), jobs: Vec::new() }
    }
}

pub trait Machine: Replay + 'static {
    type Request;
    type Answer;
    /// Work that the machine cannot do within a call.
    type Job;
    /// How far the pass at the end of a load has come.
    type LoadProgress: Default;
    /// What it remembers of a change until that is committed.
    type Change;

    /// Comes before every other call but those of a load's replay.
    fn set_time(&mut self, now: Duration, wall_ms: i64);

    fn set_image(&mut self, image: Image, max_batch_bytes: usize);

    fn set_replicas(&mut self, replicas: Replicas);

    /// Does a slice of the pass that ends a load, and says whether more is left.
    fn resume(&mut self, progress: &mut Self::LoadProgress) -> bool;

    fn handle(&mut self, request: &Self::Request, waiter: Waiter);

    fn next_deadline(&self) -> Option<Duration>;

    /// Does a slice of what is due.
    fn on_timeout(&mut self);

    /// Refuses everyone who waits for something to happen.
    fn dismiss_waiters(&mut self, code: ErrorCode);

    fn uncommitted(&mut self) -> &mut Uncommitted<Self::Change>;

    fn effects(&mut self) -> &mut Effects<Self::Answer, Self::Job>;
}
