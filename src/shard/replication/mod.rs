//! What carries out the effects of replication. A shard has one link to each shard that leads partitions it follows, so
//! batches go from the core that owns them to the core that owns their copy, through no mailbox.

mod controller;
mod followers;
mod leaders;
mod link;
pub mod repair;
mod restore;
mod timer;
pub mod truncation;

use std::rc::Rc;
use std::sync::Arc;

use self::controller::ControllerQueue;
use self::followers::FollowerLinks;
use self::leaders::LeaderLinks;
use self::repair::Repairs;
pub use self::restore::RestoreState;
use self::timer::Timer;
use self::truncation::SetAside;
use super::Shard;
use crate::env::{Env, Priority};
use crate::types::ShardId;

#[derive(Default)]
pub struct Replication {
    pub followers: FollowerLinks,
    pub leaders: LeaderLinks,
    pub controller: ControllerQueue,
    pub timer: Timer,
    pub repairs: Repairs,
    pub set_aside: SetAside,
    pub restore: Arc<RestoreState>,
}

pub fn start<E: Env>(shard: &Rc<Shard<E>>) {
    shard.env.spawn(Priority::Data, Timer::run(shard.clone()));
    shard.env.spawn(Priority::Control, ControllerQueue::run(shard.clone()));
    if shard.id == ShardId(0) {
        shard.env.spawn(Priority::Background, truncation::sweep_forever(shard.clone()));
    }
}
