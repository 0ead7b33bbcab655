//! OffsetDelete. The offsets of a topic that a member reads stay.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use crate::api::Api;
use crate::coordinator::group::{Request, Response};
use crate::env::Env;

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

impl<E: Env> Api<E> {
    pub(in crate::api) async fn offset_delete(&self, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
        match self.ask_named_group(Request::DeleteOffsets(request)).await {
            Ok(Response::OffsetsDeleted(topics)) => OffsetDeleteResponse::default().with_topics(topics),
            Ok(other) => unreachable!("a deletion of offsets was answered with {other:?}"),
            Err(denial) => OffsetDeleteResponse::default().with_error_code(denial.code.code()),
        }
    }
}
