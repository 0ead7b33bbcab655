//! The file `journal.latest`, which says how far each shard's checkpoint and journal have come. It lies outside their
//! directory, so recovery can tell when one of them is missing or has been put back from an older copy.
//!
//! It is written after what it speaks of, and synced only when it takes something back. So it may say too little, or
//! nothing, but never too much.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use tracing::debug;

use super::Journal;
use crate::env::Env;
use crate::storage::sealed::Format;
use crate::storage::{At, StorageError, if_present, layout};
use crate::types::codec::{Codec, stored_fields};
use crate::types::{Level, ShardId};

const FORMAT: Format = Format { magic: b"BOBBINLT", version: 1 };
/// Each shard has one sealed record, at a multiple of this.
const SLOT_LEN: usize = 64;
const SEALED_LEN: usize = 40;
/// While a shard writes, its record is renewed after this many times `Tuning::confirm_delay`.
const DELAY_FACTOR: u32 = 10;

#[derive(Clone, Copy)]
pub struct Latest {
    pub run: u64,
    /// How many checkpoints the shard has written in this run.
    pub checkpoints: u64,
    /// The sequence number of the journal's next commit.
    pub sequence: u64,
    /// Whether there is a list of the topics that are acknowledged from memory.
    pub has_register: bool,
    /// Before level 4, a release that knows nothing of this file may have run since.
    pub is_binding: bool,
}
stored_fields!(Latest { run, checkpoints, sequence, has_register, is_binding });

impl Latest {
    /// For a shard that has yet to write anything.
    pub fn new(run: u64, level: Level) -> Self {
        Self { run, checkpoints: 0, sequence: 0, has_register: false, is_binding: level >= Level::Four }
    }

    pub async fn read_all(env: &impl Env, root: &Path) -> Result<BTreeMap<ShardId, Self>, StorageError> {
        let path = layout::latest(root);
        let file = if_present(env.read_small(&path).await).at(&path)?.unwrap_or_default();
        let unseal = |slot: &[u8]| FORMAT.unseal(slot.get(..SEALED_LEN)?, &path, |_, body| Self::from_bytes(body)).ok();
        let slots = (0..=u16::MAX).map(ShardId).zip(file.chunks(SLOT_LEN));
        Ok(slots.filter_map(|(shard, slot)| Some((shard, unseal(slot)?))).collect())
    }

    /// A failure leaves an earlier record, which is still true.
    pub async fn write(self, env: &impl Env, root: &Path, shard: ShardId) {
        let (path, record) = (layout::latest(root), FORMAT.seal(|out| self.put(out)));
        debug_assert_eq!(record.len(), SEALED_LEN);
        if let Err(error) = env.write_small(&path, (shard.index() * SLOT_LEN) as u64, record).await {
            debug!("cannot write {}: {error}", path.display());
        }
    }
}

impl<E: Env> Journal<E> {
    pub async fn note_register(&self, has_register: bool) {
        self.has_register.set(has_register);
        self.note_latest().await;
    }

    pub async fn note_latest(&self) {
        let (cx, sequence) = (&self.cx, self.head().sequence);
        let (checkpoints, has_register) = (self.checkpoints(), self.has_register.get());
        let latest = Latest { checkpoints, sequence, has_register, ..Latest::new(cx.run, cx.level.get()) };
        cx.stalls.watch(latest.write(&cx.env, &cx.root, cx.shard)).await;
    }

    pub(super) async fn note_latest_forever(self: Rc<Self>) {
        let mut noted = self.head();
        loop {
            self.ring.until(|| self.head() != noted).await;
            self.cx.env.sleep(self.cx.tuning.confirm_delay * DELAY_FACTOR).await;
            if self.cx.has_stopped() {
                return;
            }
            noted = self.head();
            self.note_latest().await;
        }
    }
}
