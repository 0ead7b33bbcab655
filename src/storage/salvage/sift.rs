//! Finds the intact batches in a damaged segment, and mends the fields that their checksums do not cover.

use std::ops::Range;

use crate::protocol::batch::Header;
use crate::storage::segment::{Segment, digest_with, digest_without};
use crate::storage::state::LogState;
use crate::types::Offset;

pub struct Intact {
    pub position: usize,
    /// As it should be, which the file may not say.
    pub header: Header,
}

/// `span` bounds the segment's offsets, and `known` is the segment as `state` has it.
pub fn sift(file: &[u8], span: &Range<Offset>, known: Option<&Segment>, state: &LogState) -> Vec<Intact> {
    let mut found = checksummed(file, span);
    if let Some(known) = known {
        let count = found.partition_point(|batch| (batch.position as u64) < known.size);
        mend_by_digest(&mut found[..count], span, known.offsets_digest);
    }
    let has_gaps = known.is_some_and(Segment::is_compacted) || span.start < state.gaps_below;
    let (mut kept, mut position, mut next) = (Vec::<Intact>::new(), 0, span.start);
    let mut found = found.into_iter().peekable();
    while let Some(Intact { position: at, mut header }) = found.next() {
        if at == position && !has_gaps {
            header.base_offset = next;
        }
        // An offset that is too high must not displace the batches after it.
        let least_end = next + i64::from(header.last_offset_delta) + 1;
        let following = found.peek().map(|batch| batch.header.base_offset).filter(|&base| base >= least_end);
        let end = following.filter(|_| header.base_offset > next).map_or(span.end, |base| base.min(span.end));
        if header.base_offset < next || header.next_offset() > end {
            continue;
        }
        if header.base_offset < state.next_offset {
            header.leader_epoch = state.epoch_at(header.base_offset).unwrap_or(header.leader_epoch);
        }
        (position, next) = (at + header.len, header.next_offset());
        kept.push(Intact { position: at, header });
    }
    kept
}

fn checksummed(file: &[u8], span: &Range<Offset>) -> Vec<Intact> {
    let header_at = |at: usize| Header::parse(file.get(at..)?).filter(|header| header.len <= file.len() - at);
    let intact_at = |at: usize| header_at(at).filter(|header| header.crc_matches([&file[at..at + header.len]]));
    let is_plausible = |at: usize| header_at(at).is_some_and(|header| span.contains(&header.base_offset));
    let (mut found, mut position) = (Vec::new(), 0);
    while position < file.len() {
        if let Some(header) = intact_at(position) {
            found.push(Intact { position, header });
            position += header.len;
            continue;
        }
        // The length is tried first, since a record may hold what looks like a batch. A flipped bit in the length
        // may point at a later batch, but then the checksum fits the true length.
        let resumes_at = |at: &usize| is_plausible(*at) && intact_at(*at).is_some();
        let nearest = (position + 1..file.len()).find(resumes_at).unwrap_or(file.len());
        let is_only_misstated =
            |header: &Header| Header { len: nearest - position, ..*header }.crc_matches([&file[position..nearest]]);
        let stated = header_at(position).filter(|header| !is_only_misstated(header)).map(|it| position + it.len);
        position = stated.filter(|end| *end == file.len() || resumes_at(end)).unwrap_or(nearest);
    }
    found
}

/// If one base offset is wrong, the digests before and after it give the right one.
fn mend_by_digest(batches: &mut [Intact], span: &Range<Offset>, mut after: u64) {
    let step = |digest: &mut u64, batch: &Intact| Some(std::mem::replace(digest, digest_with(*digest, &batch.header)));
    let before: Vec<_> = batches.iter().scan(0, step).collect();
    for (batch, before) in batches.iter_mut().zip(before).rev() {
        let base = Offset(digest_without(after, Offset(before as i64)) as i64);
        if span.contains(&base) && (base.0 ^ batch.header.base_offset.0).count_ones() <= 1 {
            batch.header.base_offset = base;
            return;
        }
        after = digest_without(after, batch.header.base_offset);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::batch;
    use crate::protocol::testing::BatchBuilder;
    use crate::types::LeaderEpoch;

    #[test]
    fn any_flipped_bit_costs_at_most_its_own_batch_and_changes_no_other() {
        for gap in [0, 14] {
            let (mut state, mut file, mut sound) = (LogState::default(), Vec::new(), Vec::new());
            state.roll(4096, 0);
            for number in 0..4 {
                let mut bytes = BatchBuilder::new().record(None, b"a", 1).record(None, &[number], 2).build().to_vec();
                batch::stamp(&mut bytes, state.next_offset + gap, LeaderEpoch(3));
                sound.push((file.len(), Header::parse(&bytes).unwrap()));
                state.replay(&sound[usize::from(number)].1, None, 0);
                file.extend(bytes);
            }
            for bit in 0..file.len() * 8 {
                let mut file = file.clone();
                file[bit / 8] ^= 1 << (bit % 8);
                let kept = sift(&file, &(Offset(0)..state.next_offset), state.segments.first(), &state);
                let kept = Vec::from_iter(kept.iter().map(|batch| (batch.position, batch.header)));
                let is_hit = |&(at, header): &(usize, Header)| (at..at + header.len).contains(&(bit / 8));
                assert!(kept.iter().all(|batch| sound.contains(batch)), "gap {gap}, bit {bit}");
                assert!(sound.iter().all(|batch| kept.contains(batch) || is_hit(batch)), "gap {gap}, bit {bit}");
            }
        }
    }
}
