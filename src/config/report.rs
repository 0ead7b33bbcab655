//! What is wrong with a set of settings, in words for the operator.

use std::fmt;

/// Where a value was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Line(usize),
    Variable(&'static str),
    Override,
    Default,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(line) => write!(f, "line {line}"),
            Self::Variable(name) => f.write_str(name),
            Self::Override => f.write_str("--override"),
            Self::Default => f.write_str("default"),
        }
    }
}

/// Findings are collected, so that one run shows them all.
#[derive(Default)]
pub struct Report {
    errors: Vec<(Origin, String)>,
    warnings: Vec<(Origin, String)>,
    /// Likely typing slips and the like, which are shown beside errors because they may be the cause.
    slips: Vec<(Origin, String)>,
}

impl Report {
    pub fn error(&mut self, origin: Origin, message: String) {
        self.errors.push((origin, message));
    }

    pub fn warn(&mut self, origin: Origin, message: String) {
        self.warnings.push((origin, message));
    }

    pub fn slip(&mut self, origin: Origin, message: String) {
        self.slips.push((origin, message.clone()));
        self.warn(origin, message);
    }

    /// The warnings, or else the errors. Other unknown keys are left out of those: beside a refused secret, they may
    /// be its remaining lines.
    pub fn finish(self, file: Option<String>) -> Result<Vec<String>, ConfigError> {
        if self.errors.is_empty() {
            return Ok(in_order(self.warnings));
        }
        let (count, plural) = (self.errors.len(), if self.errors.len() == 1 { "" } else { "s" });
        let source = file.map(|file| format!(" from {file}")).unwrap_or_default();
        let mut lines = vec![format!("{count} problem{plural} in the settings{source}:")];
        lines.extend(in_order(self.errors));
        lines.extend(in_order(self.slips).iter().map(|slip| format!("note: {slip}")));
        Err(ConfigError(lines.join("\n  ")))
    }
}

fn in_order(mut findings: Vec<(Origin, String)>) -> Vec<String> {
    findings.sort_by_key(|&(origin, _)| origin);
    let place = |(origin, message)| match origin {
        Origin::Default => message,
        _ => format!("{origin}: {message}"),
    };
    findings.into_iter().map(place).collect()
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(super) String);

/// User text made fit for a terminal or a log line: cut short, with control and invisible characters escaped.
pub fn escape(text: &str) -> String {
    const MOST: usize = 200;
    let mut out = String::new();
    for c in text.chars().take(MOST) {
        match c {
            '"' | '\'' | '\\' => out.push(c),
            _ => out.extend(c.escape_debug()),
        }
    }
    if text.chars().nth(MOST).is_some() {
        out.push_str("...");
    }
    out
}

pub fn quote(text: &str) -> String {
    format!("\"{}\"", escape(text))
}
