//! Subscriptions by regular expression, in RE2's syntax. Compiling one is too slow for the reactor.

use std::collections::BTreeSet;

use crate::coordinator::group::{Denial, Name};
use crate::coordinator::re2::{Alphabet, compile};
use crate::metadata::Image;
use crate::security::acl::{Operation, Resource, Subject};
use crate::types::ErrorCode;

pub fn check_pattern(pattern: &str) -> Result<(), Denial> {
    let message = "The pattern is not a regular expression in RE2's syntax, or is too large.";
    compile(pattern, Alphabet::Ascii).map(drop).ok_or(Denial::new(ErrorCode::InvalidRegularExpression, message))
}

/// The topics whose whole name matches, of those that `subject` may describe.
pub(super) fn matches(pattern: &str, image: &Image, subject: &Subject) -> BTreeSet<Name> {
    let Some(regex) = compile(pattern, Alphabet::Ascii) else { return BTreeSet::new() };
    let is_visible = |name: &&Name| subject.operations(&image.acls, Resource::Topic(name)).has(Operation::Describe);
    let names = image.topics().map(|topic| &topic.name);
    names.filter(|name| regex.is_match(name)).filter(is_visible).cloned().collect()
}
