//! Subscriptions by regular expression, in RE2's syntax. Compiling one is too slow for the reactor.

use std::sync::Arc;

use super::jobs::Topics;
use crate::coordinator::group::{Denial, Name, count_visits};
use crate::coordinator::re2::{Alphabet, compile};
use crate::metadata::Image;
use crate::security::acl::{Operation, Resource, Subject};
use crate::types::ErrorCode;

pub fn check_pattern(pattern: &str) -> Result<(), Denial> {
    let message = "The pattern is not a regular expression in RE2's syntax, or is too large.";
    compile(pattern, Alphabet::Ascii).map(drop).ok_or(Denial::new(ErrorCode::InvalidRegularExpression, message))
}

/// The topics whose whole name matches, of those that `subject` may describe. `earlier` is what an earlier call gave,
/// and the names that have changed since.
pub(super) fn matches(pattern: &str, image: &Image, subject: &Subject, earlier: Option<(Topics, &[Name])>) -> Topics {
    let Some(regex) = compile(pattern, Alphabet::Ascii) else { return Topics::default() };
    let is_match = |name: &Name| {
        count_visits(1);
        regex.is_match(name) && subject.operations(&image.acls, Resource::Topic(name)).has(Operation::Describe)
    };
    let Some((mut topics, changed)) = earlier else {
        return Arc::new(image.topics().map(|topic| &topic.name).filter(|name| is_match(name)).cloned().collect());
    };
    for name in changed {
        match (topics.contains(name), image.topic_named(name).is_some() && is_match(name)) {
            (false, true) => _ = Arc::make_mut(&mut topics).insert(name.clone()),
            (true, false) => _ = Arc::make_mut(&mut topics).remove(name),
            _ => {}
        }
    }
    topics
}
