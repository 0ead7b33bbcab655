//! Builds large responses away from the reactor.

use super::answer::Answer;
use super::{Api, Call, Fatal};
use crate::env::Env;
use crate::protocol::output::Output;

/// A response with more entries than this is built on an ordinary thread.
pub(super) const INLINE_ENTRIES: usize = 500;
pub(super) const BYTES_PER_ENTRY: usize = 64;

impl<E: Env> Api<E> {
    /// Builds and encodes a response of about `entries` items, off the reactor if that would hold it up.
    pub(super) async fn respond_sized<R: Answer>(
        &self,
        call: Call,
        entries: usize,
        build: impl FnOnce() -> R + Send + 'static,
    ) -> Result<Output, Fatal> {
        if entries <= INLINE_ENTRIES {
            return call.answer(build());
        }
        let _turn = self.responses.turn_to_build().await;
        self.shard.env.offload_gently(move || call.answer(build())).await
    }

    /// As `respond_sized`, for a response whose size lies in its clients' bytes.
    pub(super) async fn respond_with<R: Answer + Send + 'static>(
        &self,
        call: Call,
        response: R,
    ) -> Result<Output, Fatal> {
        let entries = response.compute_size(call.version).unwrap_or(0) / BYTES_PER_ENTRY;
        self.respond_sized(call, entries, || response).await
    }
}
