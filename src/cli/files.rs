//! The text files that commands are given.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Error, Result, ensure};

use crate::config::{NOT_TEXT, Report, decode_text, parse_properties};

/// Room for a plan that moves every partition of the largest cluster.
const MAX_BYTES: u64 = 256 << 20;

/// `-` stands for standard input.
pub fn text(path: &Path) -> Result<String> {
    let text = read(path)?;
    ensure!(!text.contains(char::REPLACEMENT_CHARACTER), "cannot read {}: {NOT_TEXT}", path.display());
    Ok(text)
}

fn read(path: &Path) -> Result<String> {
    let read = || {
        let source: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut bytes = Vec::new();
        source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than {} MiB", MAX_BYTES >> 20);
        decode_text(&bytes).map_err(Error::msg)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// In the file's order, with keys in lower case as all of Kafka's are.
pub fn properties(path: &Path) -> Result<Vec<(String, String)>> {
    let mut report = Report::default();
    let properties = parse_properties(&read(path)?, &mut report);
    report.finish(Some(path.display().to_string()))?;
    Ok(properties.into_iter().map(|p| (p.key.to_lowercase(), p.value.trim().to_owned())).collect())
}
