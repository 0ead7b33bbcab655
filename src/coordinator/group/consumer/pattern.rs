//! Subscriptions by regular expression, in RE2's syntax. Compiling one is too slow for the reactor.

use std::collections::BTreeSet;

use regex::bytes::{Regex, RegexBuilder};

use crate::coordinator::group::{Denial, Name};
use crate::metadata::Image;
use crate::security::acl::{Operation, Resource, Subject};
use crate::types::ErrorCode;

const MAX_COMPILED_BYTES: usize = 1 << 20;

pub fn check_pattern(pattern: &str) -> Result<(), Denial> {
    let message = "The pattern is not a regular expression in RE2's syntax, or is too large.";
    compile(pattern).map(drop).ok_or(Denial::new(ErrorCode::InvalidRegularExpression, message))
}

/// The topics whose whole name matches, of those that `subject` may describe.
pub(super) fn matches(pattern: &str, image: &Image, subject: &Subject) -> BTreeSet<Name> {
    let Some(regex) = compile(pattern) else { return BTreeSet::new() };
    let is_visible = |name: &&Name| subject.operations(&image.acls, Resource::Topic(name)).has(Operation::Describe);
    let names = image.topics().map(|topic| &topic.name);
    names.filter(|name| regex.is_match(name.as_bytes())).filter(is_visible).cloned().collect()
}

/// Matches only a whole name.
pub fn compile(pattern: &str) -> Option<Regex> {
    let pattern = without_quotes(pattern);
    // Topic names are ASCII. Unicode makes `\w` huge, so it is only for patterns that name its classes.
    [false, true].into_iter().find_map(|unicode| {
        let build = |text: &str| RegexBuilder::new(text).unicode(unicode).size_limit(MAX_COMPILED_BYTES).build().ok();
        // Alone first, or `a)|(b` would pass.
        build(&pattern).and_then(|_| build(&format!(r"\A(?:{pattern})\z")))
    })
}

/// Rewrites `\Q...\E`, which Java's `Pattern.quote` makes and the regex crate lacks.
fn without_quotes(mut rest: &str) -> String {
    let mut out = String::new();
    while let Some((plain, escaped)) = rest.split_once('\\') {
        out.push_str(plain);
        if let Some(quoted) = escaped.strip_prefix('Q') {
            let (literal, after) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            out.push_str(&regex::escape(literal));
            rest = after;
        } else {
            let (first, after) = escaped.split_at(escaped.ceil_char_boundary(1));
            out.extend(["\\", first]);
            rest = after;
        }
    }
    out + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_must_match_the_whole_name() {
        let is_match = |pattern, name: &str| compile(pattern).unwrap().is_match(name.as_bytes());
        assert!(is_match("a|ab", "ab") && is_match("(^a.*)|(^b)", "abc") && !is_match("b", "abc"));
        assert!(is_match(r"\Qa.b\E-\d+", "a.b-12") && !is_match(r"\Qa.b\E", "axb") && is_match(r"\\Q|x", "x"));
        assert!(is_match(r"\pL+", "abc") && is_match(r"\w{1,249}", "abc"));
    }

    #[test]
    fn malformed_and_huge_patterns_are_refused() {
        for pattern in ["a)|(b", "[", "a\\", r"(a)\1", "((a{1000}){1000}){1000}"] {
            assert!(check_pattern(pattern).is_err(), "{pattern}");
        }
    }
}
