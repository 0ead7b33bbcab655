//! What a command found, as aligned tables or as JSON. Both come from the same cells, so they cannot disagree.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Result;
use comfy_table::presets::NOTHING;
use serde_json::{Map, Value};

use super::exit::output_error;

pub struct Cell {
    json: Value,
    text: String,
}

impl<T: Into<Value>> From<T> for Cell {
    fn from(value: T) -> Self {
        let json = value.into();
        Self { text: plain(&json), json }
    }
}

impl Cell {
    /// Exact in JSON, and rounded for people.
    pub fn bytes(count: Option<i64>) -> Self {
        let text = count.map(|count| indicatif::BinaryBytes(count.max(0) as u64).to_string());
        Self { json: count.into(), text: plain(&text.into()) }
    }
}

/// A value as one line of text.
pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::Bool(flag) => if *flag { "yes" } else { "no" }.to_owned(),
        Value::String(text) => escape(text),
        Value::Array(items) if items.is_empty() => "-".to_owned(),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(","),
        Value::Number(_) | Value::Object(_) => escape(&value.to_string()),
    }
}

/// Keeps others' text from moving the cursor, breaking a row or reversing what follows it.
pub fn escape(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{200e}' | '\u{200f}' | '\u{feff}' => {
                out.extend(c.escape_unicode());
            }
            _ if c.is_control() => out.extend(c.escape_default()),
            _ => out.push(c),
        }
    }
    out
}

macro_rules! row {
    ($($value:expr),+ $(,)?) => { vec![$($crate::cli::output::Cell::from($value)),+] };
}
pub(super) use row;

pub struct Table {
    /// The keys in JSON, and in capitals the headings.
    columns: &'static [&'static str],
    rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn new(columns: &'static [&'static str], rows: impl IntoIterator<Item = Vec<Cell>>) -> Self {
        let rows: Vec<_> = rows.into_iter().collect();
        assert!(rows.iter().all(|row| row.len() == columns.len()), "a row does not fit {columns:?}");
        Self { columns, rows }
    }
}

/// Facts, and then tables.
#[derive(Default)]
pub struct Report {
    facts: Vec<(&'static str, Cell)>,
    tables: Vec<(&'static str, Table)>,
}

impl Report {
    pub fn fact(mut self, name: &'static str, value: impl Into<Cell>) -> Self {
        self.facts.push((name, value.into()));
        self
    }

    pub fn table(mut self, name: &'static str, table: Table) -> Self {
        self.tables.push((name, table));
        self
    }
}

pub trait Printable {
    fn json(self) -> Value;

    /// Empty, or whole lines.
    fn text(self) -> String;
}

impl Printable for Table {
    fn json(self) -> Value {
        self.rows.into_iter().map(|row| Value::Object(object(self.columns.iter().copied().zip(row)))).collect()
    }

    fn text(self) -> String {
        if self.rows.is_empty() {
            return String::new();
        }
        let headings = self.columns.iter().map(|column| column.to_uppercase().replace('_', "-")).collect();
        let rows = self.rows.into_iter().map(|row| row.into_iter().map(|cell| cell.text).collect());
        align([headings].into_iter().chain(rows))
    }
}

impl Printable for Report {
    fn json(self) -> Value {
        let mut fields = object(self.facts);
        fields.extend(self.tables.into_iter().map(|(name, table)| (name.to_owned(), table.json())));
        fields.into()
    }

    fn text(self) -> String {
        let facts = align(self.facts.into_iter().map(|(name, cell)| vec![name.replace('_', " "), cell.text]));
        paragraphs([facts].into_iter().chain(self.tables.into_iter().map(|(_, table)| table.text())))
    }
}

impl Printable for Vec<Report> {
    fn json(self) -> Value {
        self.into_iter().map(Report::json).collect()
    }

    fn text(self) -> String {
        paragraphs(self.into_iter().map(Report::text))
    }
}

#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// Print JSON.
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
}

impl Output {
    pub fn show(self, found: impl Printable) -> Result<()> {
        print(if self.json { format!("{:#}\n", found.json()) } else { found.text() })
    }
}

/// A reader that has left changes neither what the command goes on to do nor its verdict.
pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(output_error(error)),
        _ => Ok(()),
    }
}

/// A remark for the operator, kept out of what scripts read.
pub fn note(text: impl Display) {
    // There is nowhere left to report this failure.
    let _ = writeln!(io::stderr(), "{text}");
}

/// As in "1 partition" and "2 partitions".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn object(cells: impl IntoIterator<Item = (&'static str, Cell)>) -> Map<String, Value> {
    cells.into_iter().map(|(name, cell)| (name.to_owned(), cell.json)).collect()
}

fn align(rows: impl Iterator<Item = Vec<String>>) -> String {
    let text = render(comfy_table::Table::new().add_rows(rows));
    if text.is_empty() { text } else { text + "\n" }
}

/// With no borders, and no line break at the end.
pub fn render(table: &mut comfy_table::Table) -> String {
    table.load_style(NOTHING).column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    if table.is_empty() { String::new() } else { table.trim_fmt() }
}

fn paragraphs(parts: impl Iterator<Item = String>) -> String {
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn sample() -> Table {
        let rows = [row!["日本", vec![1, 2], None::<i32>], row!["a\n\x1b[2J", Vec::<i32>::new(), true]];
        Table::new(&["name", "in_sync", "leader"], rows)
    }

    #[test]
    fn wide_and_control_characters_leave_a_table_aligned() {
        let expected = ["NAME          IN-SYNC  LEADER", "日本          1,2      -", r"a\n\u{1b}[2J  -        yes"];
        assert_eq!(sample().text().lines().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn json_keeps_the_values_as_they_are() {
        assert_eq!(sample().json()[1], json!({"name": "a\n\x1b[2J", "in_sync": [], "leader": true}));
    }
}
