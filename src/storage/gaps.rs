//! Proves the offsets of a segment with gaps before any of it is served.
//!
//! No checksum covers a batch's base offset, and a wrong one may fit between its neighbours. Only the digest of the
//! whole segment shows that, so the first read waits for a scan of it.

use std::rc::Rc;
use std::time::Duration;

use super::cold::{Haste, SegmentSource};
use super::scan::{Fault, Scanner, Source};
use super::segment::{SegmentId, digest_with};
use super::{Log, Store};
use crate::env::Env;
use crate::protocol::batch::Header;

/// Long enough for a slow consumer to read a segment for the price of a few scans.
const PROOF_TIME: Duration = Duration::from_secs(600);

impl<E: Env> Store<E> {
    pub(super) async fn prove_offsets(
        self: &Rc<Self>,
        log: &Rc<Log>,
        segment: SegmentId,
        haste: Haste,
    ) -> Result<(), Fault> {
        let (gaps_until, size, stored) =
            log.segment(segment).map(|s| (log.gaps_until(&s), s.size, s.offsets_digest))?;
        let (key, now) = ((log.id, log.cuts.get(), segment), self.env.now());
        let is_proven =
            || self.caches.proven.borrow_mut().get(key).is_some_and(|at| now.saturating_sub(at) < PROOF_TIME);
        // The digest also covers batches that have yet to reach the file.
        if gaps_until.is_none() || is_proven() || log.written_len(segment)? != size {
            return Ok(());
        }
        let source = SegmentSource { store: self, log, segment, read_ahead: true, haste };
        let mut scanner = Scanner::new(source, 0..size, None).with_gaps_until(gaps_until);
        let largest_batch = log.segment(segment)?.largest_batch;
        if log.verify_and_digest(&mut scanner, largest_batch, |_| {}).await? != stored {
            return Err(Fault::wrong_digest(size));
        }
        self.caches.proven.borrow_mut().insert(key, now, 1);
        Ok(())
    }
}

impl Log {
    /// Checks all that `scanner` has left, and gives the digest of its offsets.
    pub(super) async fn verify_and_digest(
        &self,
        scanner: &mut Scanner<impl Source>,
        largest_batch: u32,
        on_verified: impl Fn(&Header),
    ) -> Result<u64, Fault> {
        let mut digest = 0;
        while let Some(header) = self.peek_checked(scanner, largest_batch).await? {
            scanner.verify(&header).await?;
            digest = digest_with(digest, &header);
            on_verified(&header);
        }
        Ok(digest)
    }
}
