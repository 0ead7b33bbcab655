//! Fetches, on the shard that owns their partitions.

use std::rc::Rc;
use std::time::Duration;

use super::Shard;
use super::envelope::AnyMessage;
use super::mailbox::{Message, ReplyTo};
use crate::env::{Env, Priority};
use crate::replica::{Isolation, PartitionRead, Reader, Redirect};
use crate::storage::{Aborted, Log, ReadLimit, Records, Store, Unavailable};
use crate::types::{ErrorCode, LogEnd, Offset};

/// How long one fetch waits for disks that have stalled.
const STALL_GRACE: Duration = Duration::from_secs(1);
/// While one partition is read from disk, so are up to this many that follow, with limits of about this much in all.
const PREFETCHED_PARTITIONS: usize = 16;
const PREFETCHED_BYTES: usize = 3 << 20;

pub struct Read {
    pub reader: Reader,
    pub partitions: Vec<PartitionRead>,
    pub max_bytes: usize,
    /// Set once the asker has reserved the memory.
    pub may_use_disk: bool,
}

pub struct Fetched {
    pub records: Records,
    /// Those among the records, by first offset. Only a reader of committed records gets them.
    pub aborted: Option<Vec<Aborted>>,
    pub high_watermark: Offset,
    pub last_stable: Offset,
    pub log_start: Offset,
    /// Comes in place of records.
    pub redirect: Option<Redirect>,
    /// Comes in place of records that need the disk, with the size of the largest batch there.
    pub on_disk: Option<usize>,
}

impl Fetched {
    /// Where the log ended for its reader.
    pub fn end(&self) -> Offset {
        if self.aborted.is_some() { self.last_stable } else { self.high_watermark }
    }
}

/// A read in progress. Partitions share its bytes in order, and the first to have records gets at least one batch.
struct Reading {
    read: Read,
    results: Vec<Result<Fetched, ErrorCode>>,
    taken: usize,
    /// The limit of the whole has refused a batch, so the disk is not worth reading for what might still fit.
    is_full: bool,
    /// The partitions before this one have had their chance of a prefetch.
    prefetched: usize,
}

impl Reading {
    fn new(read: Read) -> Self {
        Self { results: Vec::with_capacity(read.partitions.len()), read, taken: 0, is_full: false, prefetched: 0 }
    }

    fn next(&self) -> Option<PartitionRead> {
        self.read.partitions.get(self.results.len()).copied()
    }

    fn limit(&self, part: &PartitionRead, below: Offset) -> ReadLimit {
        let max_bytes = part.max_bytes.min(self.read.max_bytes.saturating_sub(self.taken));
        ReadLimit { below, max_bytes, at_least_one: self.taken == 0 }
    }

    fn push(&mut self, log: &Log, from: Offset, limit: ReadLimit, fetched: Fetched) {
        let end = || fetched.records.headers().last().map_or(from, |last| last.next_offset());
        self.is_full |= self.taken + limit.max_bytes >= self.read.max_bytes && end() < limit.below;
        self.taken += fetched.records.len();
        self.results.push(Ok(Fetched { log_start: log.start_offset(), ..fetched }));
    }
}

/// An answer with a log's offsets as they are now, and no records yet.
fn without_records(log: &Log, isolation: Isolation) -> Fetched {
    Fetched {
        records: Records::default(),
        aborted: (isolation == Isolation::Committed).then(Vec::new),
        high_watermark: log.committed_offset(),
        last_stable: log.stable_offset(),
        log_start: log.start_offset(),
        redirect: None,
        on_disk: None,
    }
}

/// The next partition's batches, or the index of the aborted ones among them, have left the cache. Or its reader
/// seems to have diverged, and may only be in a gap.
struct Miss<E: Env> {
    store: Rc<Store<E>>,
    log: Rc<Log>,
    from: Offset,
    limit: ReadLimit,
    fetched: Fetched,
}

impl Message for Read {
    type Reply = Vec<Result<Fetched, ErrorCode>>;

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        read(shard, self, to);
    }

    fn seal<E: Env>(self) -> AnyMessage {
        AnyMessage::Read(self)
    }
}

pub fn read_without_disk<E: Env>(
    shard: &Shard<E>,
    reader: Reader,
    partitions: Vec<PartitionRead>,
    max_bytes: usize,
) -> Vec<Result<Fetched, ErrorCode>> {
    let mut reading = Reading::new(Read { reader, partitions, max_bytes, may_use_disk: false });
    read_cached(shard, &mut reading);
    reading.results
}

/// Takes a task only if the disk is needed.
fn read<E: Env>(shard: &Rc<Shard<E>>, read: Read, to: ReplyTo<Vec<Result<Fetched, ErrorCode>>>) {
    let mut reading = Reading::new(read);
    let mut miss = read_cached(shard, &mut reading);
    let Some(first_store) = miss.as_ref().map(|miss| miss.store.clone()) else {
        return shard.reply(to, reading.results);
    };
    shard.answer_later(Priority::Background, to, async move |shard| {
        let mut grace = STALL_GRACE;
        let _turn = first_store.unless_stalled(&mut grace, first_store.reader.turn_to_read()).await;
        while let Some(Miss { store, log, from, limit, fetched }) = miss {
            if let Some(Redirect::Diverged(end)) = fetched.redirect {
                match store.unless_stalled(&mut grace, store.reader.resumes_at(&log, end.offset)).await {
                    None => reading.results.push(Err(ErrorCode::KafkaStorageError)),
                    Some(base) if base >= from => reading.read.partitions[reading.results.len()].last_epoch = None,
                    Some(base) => {
                        let redirect = Some(Redirect::Diverged(LogEnd { offset: base, ..end }));
                        reading.results.push(Ok(Fetched { redirect, ..fetched }));
                    }
                }
                miss = read_cached(shard, &mut reading);
                continue;
            }
            prefetch(shard, &mut reading);
            let read = async {
                match reading.read.reader.isolation {
                    Isolation::Uncommitted => Ok((store.reader.read_for_client(&log, from, limit).await?, None)),
                    Isolation::Committed => {
                        let (records, aborted) = store.reader.read_with_aborted(&log, from, limit).await?;
                        Ok((records, Some(aborted)))
                    }
                }
            };
            let read = store.unless_stalled(&mut grace, read).await.unwrap_or(Err(Unavailable));
            match read {
                _ if fetched.high_watermark > log.committed_offset() => {
                    reading.results.push(Err(ErrorCode::NotLeaderOrFollower))
                }
                Ok((records, aborted)) => reading.push(&log, from, limit, Fetched { records, aborted, ..fetched }),
                Err(_) if from < log.start_offset() => reading.results.push(Err(ErrorCode::OffsetOutOfRange)),
                Err(_) => reading.results.push(Err(ErrorCode::KafkaStorageError)),
            }
            miss = read_cached(shard, &mut reading);
        }
        reading.results
    });
}

/// Only for partitions that are sure of their whole limit, so that nothing is read in vain.
fn prefetch<E: Env>(shard: &Shard<E>, reading: &mut Reading) {
    let Reading { read, results, taken, prefetched, .. } = reading;
    // Several at once, which takes one call into the kernel.
    if *prefetched > results.len() + PREFETCHED_PARTITIONS / 2 {
        return;
    }
    let mut before = 0;
    for (place, part) in read.partitions.iter().enumerate().skip(results.len()).take(PREFETCHED_PARTITIONS) {
        if before > PREFETCHED_BYTES || *taken + before + part.max_bytes > read.max_bytes {
            return;
        }
        before += part.max_bytes;
        if place >= *prefetched {
            *prefetched = place + 1;
            _ = shard.partitions.with_fetchable(part, &read.reader, |partition, _| {
                let below = without_records(partition.log(), read.reader.isolation).end();
                let limit = ReadLimit { below, max_bytes: part.max_bytes, at_least_one: false };
                partition.store().reader.prefetch(partition.log(), part.from, limit);
                Ok(())
            });
        }
    }
}

fn read_cached<E: Env>(shard: &Shard<E>, reading: &mut Reading) -> Option<Miss<E>> {
    let reader = reading.read.reader.clone();
    while let Some(part) = reading.next() {
        let outcome = shard.partitions.with_fetchable(&part, &reader, |partition, redirect| {
            let (store, log, from) = (partition.store(), partition.log(), part.from);
            let fetched = without_records(log, reader.isolation);
            if redirect.is_some() {
                let fetched = Fetched { redirect, ..fetched };
                if matches!(redirect, Some(Redirect::Diverged(end)) if end.offset < from) && log.is_compacted() {
                    let limit = reading.limit(&part, from);
                    return Ok(Some(Miss { store: store.clone(), log: log.clone(), from, limit, fetched }));
                }
                reading.results.push(Ok(fetched));
                return Ok(None);
            }
            if !(log.start_offset()..=log.next_offset()).contains(&from) {
                return Err(ErrorCode::OffsetOutOfRange);
            }
            let limit = reading.limit(&part, fetched.end());
            let with_aborted = |records| match reader.isolation {
                Isolation::Uncommitted => Some((records, None)),
                Isolation::Committed => {
                    store.reader.aborted_cached(log, from, &records).map(|found| (records, Some(found)))
                }
            };
            match log.read_cached(from, limit).and_then(with_aborted) {
                Some((records, aborted)) => {
                    shard.reporter.count_reads(!records.is_empty(), false);
                    reading.push(log, from, limit, Fetched { records, aborted, ..fetched });
                }
                None if reading.is_full => reading.push(log, from, limit, fetched),
                None => {
                    shard.reporter.count_reads(false, reading.read.may_use_disk);
                    return Ok(Some(Miss { store: store.clone(), log: log.clone(), from, limit, fetched }));
                }
            }
            Ok(None)
        });
        match outcome {
            Ok(None) => {}
            Ok(Some(Miss { log, from, fetched, .. })) if !reading.read.may_use_disk => {
                let on_disk = Some(log.largest_batch_near(from));
                reading.results.push(Ok(Fetched { redirect: None, on_disk, ..fetched }));
            }
            Ok(miss) => return miss,
            Err(code) => reading.results.push(Err(code)),
        }
    }
    None
}
