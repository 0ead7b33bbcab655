//! Kafka's CSV of offsets: topic, partition and offset, perhaps after a group. It may have been through a spreadsheet.

use anyhow::{Context, Result, bail, ensure};

use crate::client::layout::TopicPartition;
use crate::client::offsets::Offsets;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// Marks a cell as text. No topic's name has it.
const TEXT_MARK: char = '\'';

pub fn write(offsets: &Offsets) -> String {
    let line = |(name, offset): (&TopicPartition, _)| {
        // Of the characters that start a formula, only this one can be in a topic's name. None needs quotes.
        let mark = if name.topic.starts_with('-') { TEXT_MARK.to_string() } else { String::new() };
        format!("{mark}{},{},{offset}\n", name.topic, name.index)
    };
    offsets.iter().map(line).collect()
}

/// Passes over the rows of other groups.
pub fn read(text: &str, group: &str) -> Result<Offsets> {
    let rows = rows(text)?;
    let header = rows.iter().enumerate().find_map(|(at, row)| Some((at + 1, Columns::named_in(row)?)));
    let (first, columns) = match header {
        Some(header) => header,
        None => {
            let titles = rows.iter().take_while(|row| row.filled().count() == 1).count();
            (titles, Columns::by_place(rows.get(titles).context("there is no row of topic, partition and offset")?)?)
        }
    };
    let mut offsets = Offsets::new();
    for row in rows[first..].iter().filter(|row| Columns::named_in(row).as_ref() != Some(&columns)) {
        let (name, offset) = columns.read(row).with_context(|| format!("line {}", row.line))?;
        if columns.group.is_none_or(|column| row.cell(column) == group) {
            let earlier = offsets.insert(name.clone(), offset);
            ensure!(earlier.is_none_or(|earlier| earlier == offset), "line {}: {name} has two offsets", row.line);
        }
    }
    ensure!(!offsets.is_empty(), "there are no offsets for group {group}");
    Ok(offsets)
}

struct Row {
    line: u64,
    cells: Vec<String>,
}

impl Row {
    fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", |cell| cell)
    }

    fn filled(&self) -> impl Iterator<Item = usize> {
        (0..self.cells.len()).filter(|&column| !self.cells[column].is_empty())
    }
}

/// The rows that are not blank, split by the delimiter that gives most of them three cells.
fn rows(text: &str) -> Result<Vec<Row>> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let split = |delimiter| {
        let mut reader = csv::ReaderBuilder::new();
        let reader = reader.has_headers(false).flexible(true).delimiter(delimiter).from_reader(text.as_bytes());
        let mut rows = Vec::new();
        for record in reader.into_records() {
            let record = record?;
            // A record's position lies before the blank lines that precede it.
            let blank = |at: &csv::Position| text[at.byte() as usize..].bytes().take_while(|&b| b == b'\n').count();
            let line = record.position().map_or(0, |at| at.line() + blank(at) as u64);
            let cells = record.iter().map(|cell| cell.trim().trim_matches('"').to_owned()).collect();
            rows.extend(Some(Row { line, cells }).filter(|row| row.filled().next().is_some()));
        }
        Ok(rows)
    };
    let splits = DELIMITERS.into_iter().map(split).collect::<Result<Vec<_>>>()?;
    let full_rows = |rows: &Vec<Row>| rows.iter().filter(|row| row.filled().count() >= 3).count();
    Ok(splits.into_iter().max_by_key(full_rows).unwrap_or_default())
}

#[derive(PartialEq)]
struct Columns {
    group: Option<usize>,
    topic: usize,
    partition: usize,
    offset: usize,
    width: usize,
}

impl Columns {
    fn named_in(row: &Row) -> Option<Self> {
        let names: Vec<_> = row.cells.iter().map(|cell| cell.to_lowercase().replace([' ', '_', '-'], "")).collect();
        let find = |wanted: &[&str]| wanted.iter().find_map(|wanted| names.iter().position(|name| name == wanted));
        Some(Self {
            group: find(&["group", "groupid"]),
            topic: find(&["topic", "topicname"])?,
            partition: find(&["partition", "partitionid"])?,
            offset: find(&["newoffset", "offset", "currentoffset"])?,
            width: row.cells.len(),
        })
    }

    fn by_place(row: &Row) -> Result<Self> {
        let (group, [topic, partition, offset]) = match row.filled().collect::<Vec<_>>()[..] {
            [topic, partition, offset] => (None, [topic, partition, offset]),
            [group, topic, partition, offset] => (Some(group), [topic, partition, offset]),
            _ => bail!("line {}: expected topic, partition and offset, or a header that names those columns", row.line),
        };
        Ok(Self { group, topic, partition, offset, width: offset + 1 })
    }

    fn read(&self, row: &Row) -> Result<(TopicPartition, i64)> {
        ensure!(row.filled().all(|column| column < self.width), "it has more cells than the first row");
        let topic = row.cell(self.topic).trim_start_matches(TEXT_MARK);
        ensure!(!topic.is_empty(), "the topic is missing");
        let index = whole_number(row.cell(self.partition)).and_then(|index| Ok(index.try_into()?));
        let name = TopicPartition::new(topic, index.context("the partition")?);
        Ok((name, whole_number(row.cell(self.offset)).context("the offset")?))
    }
}

/// Takes thousands separators and a fraction of zeros, unless the one could be the other.
fn whole_number(cell: &str) -> Result<i64> {
    ensure!(!cell.is_empty(), "it is missing");
    let groups: Vec<_> = cell.split([',', '.', ' ', '\'', '’', '\u{a0}', '\u{202f}']).collect();
    let groups = match groups[..] {
        [_, "000"] if cell.contains([',', '.']) => bail!("{cell:?} can be read in two ways; write only digits"),
        [ref whole @ .., "0" | "00"] if !whole.is_empty() => whole,
        ref all => all,
    };
    let is_digits = groups.iter().all(|group| !group.is_empty() && group.bytes().all(|byte| byte.is_ascii_digit()));
    let leads_thousands = groups[0].len() <= 3 && !groups[0].starts_with('0');
    let is_grouped = groups.len() == 1 || (leads_thousands && groups[1..].iter().all(|group| group.len() == 3));
    let number = groups.concat().parse().ok().filter(|_| is_digits && is_grouped);
    number.with_context(|| format!("{cell:?} is not a whole number from 0 up; write only digits"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expected() -> Offsets {
        [(TopicPartition::new("-a", 0), 1234), (TopicPartition::new("b", 1), 7)].into()
    }

    #[test]
    fn an_export_holds_no_formula_and_reads_back() {
        assert_eq!(write(&expected()), "'-a,0,1234\nb,1,7\n");
        assert_eq!(read(&write(&expected()), "g").unwrap(), expected());
    }

    #[test]
    fn every_way_of_saving_gives_the_same_offsets() {
        for text in [
            "-a,0,1234\r\n\r\nb,1,7",
            "-a\t0\t1234\rb\t1\t7\r",
            "sep=;\n-a;0;1.234\n;;\nb;1;7,00\n",
            "Saved offsets,,\n\"-a\", 0 ,\"1,234\",\nb,1.0,7,\n",
            "Offsets, as of Monday\n\nOFFSET;Note;Topic;Partition\n1 234;x;-a;0\n7;;b;1\n",
            "g,-a,0,1234\nother,b,1,99\ng,b,1,7\ng,b,1,7\n",
        ] {
            assert_eq!(read(text, "g").unwrap(), expected(), "{text:?}");
        }
    }

    #[test]
    fn what_is_unclear_is_refused_with_its_line() {
        for (text, why) in [
            ("a,0,x\nb,1,7", "line 1: the offset"),
            ("a,0,1\n\n\nb,1,1.2E+11", "line 4: the offset"),
            ("a;0;1.000", "two ways"),
            ("a;0;0.500", "not a whole number"),
            ("a,0,1\nb,1,1,234", "line 2: it has more cells"),
            ("a,0,1\nb,1", "line 2: the offset: it is missing"),
            ("a,0,1\na,0,2", "line 2: a-0 has two offsets"),
            ("other,a,0,1", "no offsets for group g"),
            ("", "no row"),
        ] {
            let error = format!("{:#}", read(text, "g").unwrap_err());
            assert!(error.contains(why), "{text:?}: {error}");
        }
    }
}
