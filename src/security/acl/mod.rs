//! Who may do what, by the rules of Kafka's StandardAuthorizer. Nothing here logs or counts.

mod entry;
mod filter;
mod host;
mod index;
mod subject;
mod terms;
#[cfg(test)]
mod tests;

pub use self::entry::{Acl, WILDCARD};
pub use self::filter::{ANY, Filter, Search};
pub use self::host::Host;
pub use self::index::Acls;
pub use self::subject::Subject;
pub use self::terms::{CLUSTER_NAME, Operation, Operations, Pattern, Permission, Resource, ResourceKind, Term};
