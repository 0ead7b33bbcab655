//! Setting clients' quotas.

use super::{Decision, Rejection};
use crate::metadata::{Image, QuotaEntity, QuotaKind, Record};
use crate::types::ErrorCode;
use crate::types::codec::stored_fields;

const MAX_ENTITIES: usize = 100_000;

#[derive(Clone, Debug)]
pub struct QuotaChange {
    pub entity: QuotaEntity,
    /// `None` removes one.
    pub limits: Vec<(QuotaKind, Option<f64>)>,
    pub validate_only: bool,
}
stored_fields!(QuotaChange { entity, limits, validate_only });

pub fn set(image: &Image, change: QuotaChange) -> Result<Decision, Rejection> {
    let before = image.quotas.get(&change.entity).cloned().unwrap_or_default();
    let mut limits = before.clone();
    for (kind, limit) in change.limits {
        let (is_bytes, key) = (kind != QuotaKind::RequestTime, kind.key());
        if limit.is_some_and(|limit| !(limit > 0.0 && limit <= i64::MAX as f64) || is_bytes && limit.fract() != 0.0) {
            let what = if is_bytes { "a whole number" } else { "a number" };
            return Err(Rejection::new(ErrorCode::InvalidRequest, format!("{key} must be {what} above 0.")));
        }
        limits.set(kind, limit);
    }
    if before.is_empty() && !limits.is_empty() && image.quotas.len() >= MAX_ENTITIES {
        let message = format!("At most {MAX_ENTITIES} users and client ids can have quotas.");
        return Err(Rejection::new(ErrorCode::PolicyViolation, message));
    }
    let is_change = !change.validate_only && limits != before;
    Ok(Decision::done(is_change.then_some(Record::QuotasSet { entity: change.entity, limits })))
}
