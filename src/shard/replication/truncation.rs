//! Cuts a replica's log. Committed records that it has to cut are kept for a while, since it may have the last copy.

use std::cell::Cell;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use tracing::{debug, info, warn};

use crate::env::{Env, File, Priority, Signal};
use crate::metrics::{Sheet, families};
use crate::replica::follower::Truncation;
use crate::replica::{Partition, Recovery};
use crate::shard::Shard;
use crate::storage::{Log, ReadLimit, Store, if_present};
use crate::types::{Offset, PartitionId};

/// In each log directory. A file's name begins with the time at which it was made.
const DIR: &str = "truncated";
const KEPT_MS: i64 = 7 * 24 * 3_600_000;
/// It also bounds how long the replica is kept from catching up.
const MAX_FILE_BYTES: u64 = 1 << 30;
const MAX_DIR_BYTES: u64 = 4 << 30;
/// Well above the reserve at which a store refuses writes.
const FREE_BYTES_PER_SHARD: u64 = 1 << 30;
const READ_BYTES: usize = 1 << 20;
const SWEEP_INTERVAL: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(1);

/// First sets aside the records from `kept` on.
pub fn start<E: Env>(shard: &Rc<Shard<E>>, id: PartitionId, truncation: Truncation, kept: Option<Offset>) {
    let Some((store, log)) = shard.partitions.log(id) else { return };
    let (env, shard, end) = (&shard.env, shard.clone(), log.next_offset());
    env.spawn(Priority::Data, async move {
        if let Some(from) = kept {
            set_aside(&shard, &store, &log, from).await;
        }
        let (outcome, what, offset) = match truncation {
            Truncation::To(to) => {
                (store.truncator.truncate(&log, to).await, "is cut back from where it diverged, at", to)
            }
            Truncation::StartOver(at) => (store.truncator.restart_at(&log, at).await, "starts again from", at),
        };
        match outcome {
            Ok(()) => info!(former_end = end.0, "partition {} {what} offset {offset}", shard.cluster().name_of(id)),
            Err(_) => shard.env.sleep(RETRY).await,
        }
        shard.end_recovery(id, Recovery::Truncated);
    });
}

/// For a follower that has taken over its leader's log start.
pub fn store_start<E: Env>(shard: &Rc<Shard<E>>, id: PartitionId) {
    let Some((store, _)) = shard.partitions.log(id) else { return };
    let (env, shard) = (&shard.env, shard.clone());
    env.spawn(Priority::Background, async move {
        if store.checkpoint_now().await.is_ok() {
            shard.update(id, Partition::on_start_stored);
        }
    });
}

#[derive(Default)]
pub struct SetAside {
    /// One at a time, so that an election of many partitions takes the memory of one.
    is_copying: Cell<bool>,
    copied: Signal,
    offsets_cut: Cell<u64>,
    /// Of all shards, and known only to the first.
    bytes: Cell<u64>,
}

impl SetAside {
    pub fn report(&self, sheet: &mut Sheet) {
        sheet.add(&families::TRUNCATED_OFFSETS, [], self.offsets_cut.get());
        sheet.add(&families::TRUNCATED_BYTES, [], self.bytes.get());
    }
}

/// Copies the log's batches from `cut` on. The cut goes ahead whatever comes of that.
async fn set_aside<E: Env>(shard: &Shard<E>, store: &Rc<Store<E>>, log: &Rc<Log>, cut: Offset) {
    let (state, name) = (&shard.replication.set_aside, shard.cluster().name_of(log.id));
    state.copied.until(|| !state.is_copying.replace(true)).await;
    let (from, end) = (cut.max(log.start_offset()), log.next_offset());
    // The end of the name tells the partitions of a topic apart.
    let short = &name[name.ceil_char_boundary(name.len().saturating_sub(200))..];
    let path = store.root.join(DIR).join(format!("{:013}.{short}.{from}.log", shard.env.wall_ms()));
    let fate = match copy_batches(shard, store, log, from, &path).await {
        Ok(to) if to >= end => format!("they are kept for a week in {}", path.display()),
        Ok(to) if to > from => format!("there is room only for those up to {to}, in {}", path.display()),
        Ok(_) => "there is no room to keep them".to_owned(),
        Err(error) => format!("they cannot be kept in {}: {error}", path.display()),
    };
    warn!("partition {name} loses the offsets {from} to {end}, which may have been acknowledged: {fate}");
    state.offsets_cut.update(|count| count + (end.0 - from.0).max(0) as u64);
    state.is_copying.set(false);
    state.copied.notify();
}

/// Gives the offset that the copy ends at.
async fn copy_batches<E: Env>(
    shard: &Shard<E>,
    store: &Rc<Store<E>>,
    log: &Rc<Log>,
    mut next: Offset,
    path: &Path,
) -> io::Result<Offset> {
    let (dir, mut len) = (store.root.join(DIR), 0);
    let limit = ReadLimit { below: log.next_offset(), max_bytes: READ_BYTES, at_least_one: true };
    shard.env.create_dir(&dir).await?;
    while next < limit.below && len < MAX_FILE_BYTES && bytes_lacking(shard, &store.root).await == 0 {
        let batches =
            store.reader.read(log, next, limit).await.map_err(|_| io::Error::other("the log cannot be read"))?;
        let Some(last) = batches.headers().last() else { break };
        let position = len;
        (next, len) = (last.next_offset(), len + batches.len() as u64);
        shard.env.write_small(path, position, batches.into_bytes()).await?;
    }
    if len > 0 {
        shard.env.open(path).await?.sync().await?;
        shard.env.sync_dir(&dir).await?;
        shard.env.sync_dir(&store.root).await?;
    }
    Ok(next)
}

/// How much would have to be freed for the disk not to be tight.
async fn bytes_lacking<E: Env>(shard: &Shard<E>, root: &Path) -> u64 {
    let wanted = |size: u64| (size / 4).min(shard.shard_count() as u64 * FREE_BYTES_PER_SHARD);
    shard.env.space(root).await.map_or(0, |disk| wanted(disk.bytes).saturating_sub(disk.free_bytes))
}

/// On the first shard.
pub async fn sweep_forever<E: Env>(shard: Rc<Shard<E>>) {
    let mut is_first = true;
    loop {
        shard.env.sleep(SWEEP_INTERVAL).await;
        let bytes = &shard.replication.set_aside.bytes;
        // A broker that is alone follows nobody.
        if !std::mem::take(&mut is_first) && bytes.get() == 0 && shard.cluster().brokers.len() == 1 {
            continue;
        }
        let mut kept = 0;
        for root in shard.dirs.stores().iter().map(|store| &store.root) {
            let swept = sweep(&shard, root).await;
            kept += swept.inspect_err(|error| debug!("cannot tidy {DIR} in {}: {error}", root.display())).unwrap_or(0);
        }
        bytes.set(kept);
    }
}

/// Removes the oldest first, and gives the size of what is left.
async fn sweep<E: Env>(shard: &Shard<E>, root: &Path) -> io::Result<u64> {
    let dir = root.join(DIR);
    let listing = if_present(shard.env.list(&dir).await)?.unwrap_or_default();
    let files = listing.iter().filter_map(|file| Some((file.name.split_once('.')?.0.parse::<i64>().ok()?, file)));
    let mut kept: u64 = files.clone().map(|(_, file)| file.len).sum();
    let lacking = if kept > 0 { bytes_lacking(shard, root).await } else { 0 };
    let allowed = MAX_DIR_BYTES.min(kept.saturating_sub(lacking));
    for (made_ms, file) in files {
        if kept > allowed || shard.env.wall_ms().saturating_sub(made_ms) > KEPT_MS {
            let (path, why) = (dir.join(&file.name), if kept > allowed { "its room is needed" } else { "it is old" });
            warn!("removing {}, since {why}", path.display());
            if_present(shard.env.remove(&path).await)?;
            kept -= file.len;
        }
    }
    Ok(kept)
}
