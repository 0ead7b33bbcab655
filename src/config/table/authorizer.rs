//! Authorization.

use crate::config::kind::Kind;
use crate::config::setting::{Setting, flag, of, text};

const CLASSES: Kind = Kind::OneOf(&["org.apache.kafka.metadata.authorizer.StandardAuthorizer", ""]);

pub fn rows() -> Vec<Setting> {
    vec![
        of(CLASSES, "authorizer.class.name", "")
            .means("Checks each request against the ACLs. Unset, everyone may do everything."),
        text("super.users", None)
            .means("Principals that no ACL binds, as User:admin;User:node. Each controller's must be among them."),
        flag("allow.everyone.if.no.acl.found", false).means("Whether a resource that no ACL covers is open to all."),
    ]
}
