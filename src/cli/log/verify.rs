//! Checks segments, and names the first problem in each.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};

use super::base_offset;
use super::segment::{Found, Segment};
use crate::cli::exit::No;
use crate::cli::output::{Output, Table, counted, row};
use crate::client::records::unpack;
use crate::protocol::batch::Header;

#[derive(Default)]
struct Checked {
    batches: u64,
    records: i64,
    first_offset: Option<i64>,
    last_offset: Option<i64>,
    problem: Option<String>,
}

pub fn run(segments: &[PathBuf], out: Output) -> Result<()> {
    let (mut rows, mut damaged) = (Vec::new(), 0);
    for (at, path) in segments.iter().enumerate() {
        let next = segments.get(at + 1).filter(|&next| next.parent() == path.parent() && next > path);
        let limit = next.and_then(|next| base_offset(next)).unwrap_or(i64::MAX);
        let checked = check(path, limit).with_context(|| format!("cannot read {}", path.display()))?;
        let Checked { batches, records, first_offset, last_offset, problem } = checked;
        damaged += usize::from(problem.is_some());
        rows.push(row![path.to_string_lossy(), batches, records, first_offset, last_offset, problem]);
    }
    out.show(Table::new(&["file", "batches", "records", "first_offset", "last_offset", "problem"], rows))?;
    ensure!(damaged == 0, No(format!("Found damage in {}.", counted(damaged, "segment"))));
    Ok(())
}

/// `limit` is where the next segment starts.
fn check(path: &Path, limit: i64) -> io::Result<Checked> {
    let base = base_offset(path);
    // Read first, so that on a running broker it is no newer than the segment.
    let mut index = base.map(|base| offset_index(path, base)).transpose()?.unwrap_or_default();
    let (mut segment, mut checked) = (Segment::open(path)?, Checked::default());
    while let Some((position, found)) = segment.read()? {
        let floor = checked.last_offset.map_or(base.unwrap_or(0), |last| last.saturating_add(1));
        let problem = match found {
            Found::Garbage(why) => Some(why.to_owned()),
            Found::Batch(header, batch) => {
                checked.batches += 1;
                checked.records += i64::from(header.count);
                checked.first_offset.get_or_insert(header.base_offset.0);
                checked.last_offset = Some(header.last_offset().0);
                if index.get(&position).is_some_and(|&offset| offset >= header.base_offset.0) {
                    index.remove(&position);
                }
                check_batch(&header, &batch, floor, limit).err().map(|why| why.to_string())
            }
        };
        checked.problem = checked.problem.or(problem.map(|why| format!("byte {position}: {why}")));
    }
    if let Some((position, offset)) = index.pop_first() {
        checked.problem.get_or_insert(format!("byte {position}: the index expects offset {offset} there"));
    }
    Ok(checked)
}

/// Compaction leaves gaps, so offsets need only rise. The checksum does not cover the base offset.
fn check_batch(header: &Header, batch: &[u8], floor: i64, limit: i64) -> Result<()> {
    let (first, last) = (header.base_offset.0, header.last_offset().0);
    let records = unpack(header, batch)?;
    ensure!(first >= floor, "the batch starts at offset {first}, below {floor}");
    ensure!(last < limit, "the batch reaches offset {last}, which belongs to the next segment");
    let offsets = records.iter().map(|&(offset, _)| offset);
    let is_ordered =
        offsets.clone().is_sorted_by(|a, b| a < b) && offsets.clone().all(|at| (first..=last).contains(&at));
    ensure!(is_ordered, "the offsets of the batch's records are out of order");
    Ok(())
}

/// Offsets by position. A missing index is no damage: a broker makes it again.
fn offset_index(segment: &Path, base: i64) -> io::Result<BTreeMap<u64, i64>> {
    let bytes = match fs::read(segment.with_extension("index")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        read => read?,
    };
    let entries = bytes.as_chunks().0.iter().map(|&entry| u64::from_be_bytes(entry)).filter(|&entry| entry != 0);
    Ok(entries.map(|entry| (entry & u64::from(u32::MAX), base.saturating_add((entry >> 32) as i64))).collect())
}
