//! The names of things in a log directory.

use std::io;
use std::path::{Path, PathBuf};

use super::index::Kind;
use super::segment::SegmentId;
use crate::env::Disk;
use crate::types::{Id, Offset, ShardId};

pub const LOG: &str = "log";
/// The extension of the file by which the offsets of a segment with gaps are checked.
pub const DIGESTS: &str = "digests";
pub const JOURNALS: &str = "journal";
pub const METADATA_LOG: &str = "__cluster_metadata-0";
pub const PARTITION_METADATA: &str = "partition.metadata";
/// An empty file, which tells a recovery that has no checkpoint that offsets may have gaps.
pub const COMPACTED: &str = "compacted";
/// The state in which `bobbin log salvage` has left a partition.
pub const SALVAGED: &str = "salvaged";
pub const DAMAGED: &str = "-damaged";
pub const DRAFT: &str = ".cleaned";
pub const DELETED: &str = "-delete";
pub const STRAY: &str = "-stray";

pub fn partition_dir_name(topic: &str, index: i32) -> String {
    format!("{topic}-{index}")
}

pub fn is_partition_dir_name(name: &str) -> bool {
    name.rsplit_once('-').is_some_and(|(_, index)| index.parse::<u32>().is_ok())
}

/// The name that takes a partition's directory out of use. It fits the 255 bytes that file systems allow.
pub fn set_aside(dir: &Path, unique: Id, suffix: &str) -> PathBuf {
    let name = dir.file_name().unwrap_or_default().to_string_lossy();
    let kept = &name[..name.floor_char_boundary(200)];
    dir.with_file_name(format!("{kept}.{}{suffix}", unique.0.simple()))
}

pub fn is_marked_deleted(name: &str) -> bool {
    let unique = name.strip_suffix(DELETED).and_then(|rest| rest.rsplit_once('.'));
    unique.is_some_and(|(_, unique)| unique.len() == 32 && unique.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

pub fn segment_file_name(base: Offset, extension: &str) -> String {
    format!("{:020}.{extension}", base.0)
}

/// The name of a compacted segment until it replaces the old ones.
pub fn draft_file_name(segment: SegmentId) -> String {
    format!("{:020}.{:016x}{DRAFT}", segment.base.0, segment.generation)
}

/// Of the files beside a segment, all of which can be made again from it.
pub fn index_extensions() -> impl Iterator<Item = &'static str> {
    Kind::ALL.into_iter().map(Kind::extension).chain([DIGESTS])
}

pub fn segment_base(file_name: &str) -> Option<Offset> {
    base_and_extension(file_name).filter(|&(_, extension)| extension == LOG).map(|(base, _)| base)
}

pub fn base_and_extension(file_name: &str) -> Option<(Offset, &str)> {
    let (digits, extension) = file_name.split_once('.').filter(|(digits, _)| digits.len() == 20)?;
    digits.parse().ok().filter(|&base| base >= 0).map(|base| (Offset(base), extension))
}

pub async fn has_segments(env: &impl Disk, dir: &Path) -> io::Result<bool> {
    let entries = super::if_present(env.list(dir).await)?.unwrap_or_default();
    Ok(entries.iter().any(|entry| segment_base(&entry.name).is_some()))
}

/// Makes a partition's directory and says whose it is. The caller syncs the directory itself.
pub async fn create_partition_dir(env: &impl Disk, dir: &Path, topic: Id) -> io::Result<()> {
    env.create_dir(dir).await?;
    let metadata = format!("version: 0\ntopic_id: {topic}");
    env.write_whole_synced(&dir.join(PARTITION_METADATA), metadata.into()).await?;
    env.sync_dir(dir.parent().expect("a partition is inside a log directory")).await
}

pub fn topic_in_partition_metadata(file: &[u8]) -> Option<Id> {
    str::from_utf8(file).ok()?.lines().find_map(|line| line.strip_prefix("topic_id:"))?.trim().parse().ok()
}

pub fn base_checkpoint(root: &Path) -> PathBuf {
    root.join(JOURNALS).join("base.checkpoint")
}

pub fn shard_checkpoint(root: &Path, shard: ShardId) -> PathBuf {
    root.join(JOURNALS).join(format!("shard-{}.checkpoint", shard.0))
}

/// `number` is that of the checkpoint that began it.
pub fn states(root: &Path, shard: ShardId, number: u64) -> PathBuf {
    root.join(JOURNALS).join(format!("shard-{}.{number}.states", shard.0))
}

pub fn is_states(file_name: &str) -> bool {
    file_name.ends_with(".states")
}

pub fn latest(root: &Path) -> PathBuf {
    root.join("journal.latest")
}

/// Holds room that is given back when the disk is full.
pub fn ballast(root: &Path) -> PathBuf {
    root.join(".reserve")
}

pub fn journal(root: &Path, shard: ShardId) -> PathBuf {
    root.join(JOURNALS).join(format!("shard-{}.journal", shard.0))
}

pub fn scrub_progress(root: &Path, shard: ShardId) -> PathBuf {
    root.join(JOURNALS).join(format!("shard-{}.scrub", shard.0))
}

/// Not named as the shard's other files are, since recovery removes those of shards that are gone.
pub fn register(root: &Path, shard: ShardId) -> PathBuf {
    root.join(JOURNALS).join(format!("unsynced-{}", shard.0))
}

pub fn is_register(file_name: &str) -> bool {
    file_name.strip_prefix("unsynced-").is_some_and(|shard| shard.parse::<u16>().is_ok())
}

pub fn shard_of_file(file_name: &str) -> Option<ShardId> {
    file_name.strip_prefix("shard-")?.split_once('.')?.0.parse().ok().map(ShardId)
}
