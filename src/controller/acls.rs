//! Adding and removing ACLs.

use std::collections::BTreeSet;

use super::{Decision, Outcome, Rejection};
use crate::metadata::{Image, Record};
use crate::security::acl::{Acl, Filter};
use crate::types::ErrorCode;

const MAX_ACLS: usize = 100_000;
/// As in Kafka. It bounds an entry of the log, and the answer.
const MAX_REMOVED_AT_ONCE: usize = 10_000;

/// Adding one that is there already succeeds.
pub fn add(image: &Image, acls: Vec<Acl>) -> Decision {
    let mut new = BTreeSet::new();
    let verdicts = acls.into_iter().map(|acl| {
        acl.check().map_err(|why| Rejection::new(ErrorCode::InvalidRequest, why))?;
        if image.acls.contains(&acl) || new.contains(&acl) {
            return Ok(());
        }
        if image.acls.count() + new.len() >= MAX_ACLS {
            return Err(Rejection::new(ErrorCode::PolicyViolation, format!("A cluster has at most {MAX_ACLS} ACLs.")));
        }
        new.insert(acl);
        Ok(())
    });
    let outcome = Outcome::Verdicts(verdicts.collect());
    Decision::new(new.into_iter().map(|acl| Record::AclAdded { acl }).collect(), outcome)
}

pub fn remove(image: &Image, filter: &Filter) -> Result<Decision, Rejection> {
    let found = Vec::from_iter(image.acls.matching(filter).take(MAX_REMOVED_AT_ONCE + 1).cloned());
    if found.len() > MAX_REMOVED_AT_ONCE {
        let message = format!("A filter removes at most {MAX_REMOVED_AT_ONCE} ACLs, and this one matches more.");
        return Err(Rejection::new(ErrorCode::PolicyViolation, message));
    }
    let records = found.iter().cloned().map(|acl| Record::AclRemoved { acl }).collect();
    Ok(Decision::new(records, Outcome::AclsRemoved(found)))
}
