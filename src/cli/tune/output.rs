//! Tables for people and JSON for scripts.

use anyhow::Result;
use comfy_table::{ContentArrangement, Table};

use super::finding::{Attempt, Item, Status};
use crate::cli::output::render;

const PROSE_WIDTH: u16 = 120;

/// Empty paragraphs are left out.
pub fn print(json: bool, document: &serde_json::Value, paragraphs: impl FnOnce() -> Vec<String>) -> Result<()> {
    let text = match json {
        true => serde_json::to_string_pretty(document)?,
        false => Vec::from_iter(paragraphs().into_iter().filter(|text| !text.is_empty())).join("\n\n"),
    };
    crate::cli::output::print(text + "\n")
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    render(Table::new().set_header(header).add_rows(rows))
}

pub fn items(items: &[Item]) -> String {
    let row = |item: &Item| {
        let status = match item.status {
            Status::Ok => "ok",
            Status::Change => "CHANGE",
            Status::Manual => "MANUAL",
            Status::Note => "note",
            Status::Unknown => "unknown",
        };
        [status, item.check, &item.subject, &item.current, &item.wanted].map(str::to_owned)
    };
    table(["STATUS", "CHECK", "SUBJECT", "NOW", "WANTED"], items.iter().map(row))
}

/// Why each finding and note matters, said once however many devices it concerns.
pub fn reasons(items: &[Item]) -> String {
    let flagged = items.iter().filter(|item| !matches!(item.status, Status::Ok | Status::Unknown));
    let rows = indexmap::IndexSet::<_>::from_iter(flagged.map(|item| [item.check, item.reason]));
    let mut table = Table::new();
    table.set_content_arrangement(ContentArrangement::Dynamic).set_width(PROSE_WIDTH);
    render(table.set_header(["CHECK", "WHY"]).add_rows(rows))
}

pub fn attempts(attempts: &[Attempt]) -> String {
    let row = |Attempt { change, written, error }: &Attempt| {
        let result = match error {
            Some(error) => format!("FAILED: {error}"),
            None => if *written { "written" } else { "would write" }.to_owned(),
        };
        [change.path.display().to_string(), change.from.clone(), change.to.clone(), result]
    };
    table(["FILE", "FROM", "TO", "RESULT"], attempts.iter().map(row))
}
