//! `ssl.principal.mapping.rules`: from a certificate's subject to a user. The first rule that matches decides.

use anyhow::{Context, Result, ensure};
use regex::{Captures, Regex};

const SYNTAX: &str = "each rule must be DEFAULT or RULE:pattern/replacement/, with L or U at the end to change case";

pub struct Rules(Vec<Rule>);

enum Rule {
    Default,
    Rewrite { whole: Regex, replacement: String, case: fn(&str) -> String },
}

impl Rules {
    pub fn parse(mut text: &str) -> Result<Self> {
        let mut rules = Vec::new();
        loop {
            text = text.trim_start_matches(|c: char| c == ',' || c.is_whitespace());
            if text.is_empty() {
                return Ok(Self(rules));
            }
            rules.push(take_rule(&mut text).with_context(|| format!("rule {}", rules.len() + 1))?);
            ensure!(text.trim_start().chars().next().is_none_or(|c| c == ','), "rule {}: {SYNTAX}", rules.len());
        }
    }

    pub fn user(&self, subject: &str) -> Option<String> {
        self.0.iter().find_map(|rule| match rule {
            Rule::Default => Some(subject.to_owned()),
            Rule::Rewrite { whole, replacement, case } => Some(case(&expand(replacement, &whole.captures(subject)?))),
        })
    }
}

fn take_rule(text: &mut &str) -> Result<Rule> {
    if let Some(rest) = text.strip_prefix("DEFAULT") {
        *text = rest;
        return Ok(Rule::Default);
    }
    let (pattern, rest) = text.strip_prefix("RULE:").and_then(split_at_slash).context(SYNTAX)?;
    let (replacement, rest) = split_at_slash(rest).context(SYNTAX)?;
    let case: fn(&str) -> String = match rest.chars().next() {
        Some('L') => str::to_lowercase,
        Some('U') => str::to_uppercase,
        _ => str::to_owned,
    };
    *text = rest.strip_prefix(['L', 'U']).unwrap_or(rest);
    // Alone first, or a stray bracket would pair with those that anchor it.
    let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")))?;
    Ok(Rule::Rewrite { whole, replacement: replacement.to_owned(), case })
}

fn split_at_slash(text: &str) -> Option<(&str, &str)> {
    let mut is_escaped = false;
    text.split_once(|c| {
        let ends = c == '/' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        ends
    })
}

/// Java's syntax: `$1` takes as many digits as still name a group, and one that names none stays as it is.
fn expand(replacement: &str, groups: &Captures<'_>) -> String {
    let (mut user, mut chars) = (String::new(), replacement.chars().peekable());
    while let Some(c) = chars.next() {
        let mut group = None;
        while c == '$'
            && let Some(digit) = chars.peek().and_then(|c| c.to_digit(10))
            && let Some(longer) = Some(10 * group.unwrap_or(0) + digit as usize).filter(|&n| n < groups.len())
        {
            group = Some(longer);
            chars.next();
        }
        match (c, group) {
            (_, Some(group)) => user.push_str(groups.get(group).map_or("", |found| found.as_str())),
            ('$', None) if chars.next_if_eq(&'{').is_some() => {
                let name: String = chars.by_ref().take_while(|&c| c != '}').collect();
                user.push_str(groups.name(&name).map_or("", |found| found.as_str()));
            }
            ('\\', None) => user.extend(chars.next()),
            _ => user.push(c),
        }
    }
    user
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_matches_the_whole_subject_decides() {
        let text = r"RULE:^CN=(.*?),OU=ops$/$1/L, RULE:CN=(\w+),O=(?<org>a\/b)/$1_x@${org}\/$10$7/U ,RULE:CN=x/y/";
        let rules = Rules::parse(text).unwrap();
        assert_eq!(rules.user("CN=Ann,OU=ops").as_deref(), Some("ann"));
        assert_eq!(rules.user("CN=bob,O=a/b").as_deref(), Some("BOB_X@A/B/BOB0$7"));
        assert_eq!(rules.user("CN=xx"), None);
        assert_eq!(Rules::parse(&format!("{text},DEFAULT")).unwrap().user("CN=xx").as_deref(), Some("CN=xx"));
    }

    #[test]
    fn malformed_rules_are_refused() {
        for text in ["DEFAULTS", "RULE:a/b", "RULE:a/b/X", "RULE:(/b/", "RULE:a)|(b/c/", "a"] {
            assert!(Rules::parse(text).is_err(), "{text}");
        }
    }
}
