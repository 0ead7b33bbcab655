//! Whether requests are checked against ACLs, and who is exempt.

use std::collections::BTreeSet;

use super::report::{Report, quote};
use super::values::Values;

const CLASS: &str = "authorizer.class.name";
const SUPER_USERS: &str = "super.users";
const DEFAULT: &str = "allow.everyone.if.no.acl.found";

#[derive(Clone, Debug)]
pub struct AuthorizerConfig {
    /// Each with its type, as in `User:ann`.
    pub super_users: BTreeSet<String>,
    /// Whether a resource that no ACL covers is open to all.
    pub allows_without_acl: bool,
}

impl AuthorizerConfig {
    pub(super) fn new(values: &Values, report: &mut Report) -> Option<Self> {
        if values.text(CLASS).is_none() {
            let given = [SUPER_USERS, DEFAULT].into_iter().filter(|key| values.given(key).is_some());
            for key in given.filter(|_| values.all_valid(&[CLASS])) {
                report.warn(values.origin(key), format!("{key} has no effect, since {CLASS} is not set"));
            }
            return None;
        }
        // A certificate's subject has commas, so these have semicolons between them.
        let listed = values.text(SUPER_USERS).unwrap_or_default().split(';').map(str::trim);
        let super_users = BTreeSet::from_iter(listed.filter(|user| !user.is_empty()).map(str::to_owned));
        if let Some(bare) = super_users.iter().find(|user| !user.contains(':')) {
            values.object(SUPER_USERS, format!("{} needs its type, as in User:ann", quote(bare)), report);
        }
        if super_users.is_empty() {
            let message = format!("{SUPER_USERS} is empty, so no node is admitted by a new controller");
            report.warn(values.origin(CLASS), message);
        }
        Some(Self { super_users, allows_without_acl: values.get(DEFAULT) })
    }
}
