//! `bobbin consume`: a line for each record. It joins no group and commits nothing.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::ops::Range;
use std::slice;

use anyhow::{Result, ensure};

use super::internal::Decoder;
use super::json;
use crate::cli::exit::output_error;
use crate::cli::output::{Output, escape, plain};
use crate::cli::values::{Selection, datetime_or_ago, format_time, select};
use crate::client::Cluster;
use crate::client::offsets::{Point, look_up};
use crate::client::reader::{Fetched, Reader};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "TOPIC[:PARTITION,...]")]
    selection: Selection,
    /// Start at the oldest record [default: with the next to be written]
    #[arg(long, group = "start")]
    from_beginning: bool,
    /// Start at this offset.
    #[arg(long, group = "start", value_parser = clap::value_parser!(i64).range(0..))]
    offset: Option<i64>,
    /// Start so many offsets before the end of each partition.
    #[arg(long, group = "start", value_name = "COUNT")]
    last: Option<u32>,
    /// Start at this time, or this long ago, such as 15m.
    #[arg(long, group = "start", value_name = "TIME", value_parser = datetime_or_ago)]
    since: Option<i64>,
    /// Stop where the partitions end now, instead of waiting for more.
    #[arg(long, short = 'e', requires = "start")]
    until_end: bool,
    /// Stop before the first record of this time, or at the end if there is none.
    #[arg(long, requires = "start", value_name = "TIME", value_parser = datetime_or_ago)]
    until: Option<i64>,
    /// Stop after so many records.
    #[arg(long, short = 'n', value_name = "COUNT")]
    max_messages: Option<usize>,
    /// Leave out aborted transactions, and stop short of open ones.
    #[arg(long)]
    read_committed: bool,
    /// The fields to print, with tabs between them [default: value]
    #[arg(long, value_name = "FIELD,...", value_delimiter = ',', conflicts_with = "json")]
    print: Vec<Field>,
    /// Do not decode the records of __consumer_offsets and __transaction_state.
    #[arg(long)]
    raw: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Field {
    Partition,
    Offset,
    Timestamp,
    Headers,
    Key,
    Value,
}

enum Format {
    Json,
    /// The value's bytes, untouched.
    Bytes,
    /// Escaped, so that a record stays on its line and cannot drive a terminal.
    Fields(Vec<Field>),
}

pub fn run(args: Args, cluster: &mut Cluster, out: Output) -> Result<()> {
    let mut reader = Reader::new(&args.selection.topic, ranges(&args, cluster)?, args.read_committed);
    let decoder = Decoder::of_topic(&args.selection.topic).filter(|_| !args.raw);
    let format = match args.print {
        _ if out.json => Format::Json,
        fields if !fields.is_empty() => Format::Fields(fields),
        _ if decoder.is_some() => Format::Fields(vec![Field::Key, Field::Value]),
        _ if io::stdout().is_terminal() => Format::Fields(vec![Field::Value]),
        _ => Format::Bytes,
    };
    let (mut lines, mut left) = (BufWriter::new(io::stdout().lock()), args.max_messages.unwrap_or(usize::MAX));
    while left > 0 && !reader.is_done() {
        for fetched in reader.poll(cluster)?.into_iter().take(left) {
            let line = format.line(fetched, decoder);
            lines.write_all(&line).and_then(|()| lines.write_all(b"\n")).map_err(output_error)?;
            left -= 1;
        }
        lines.flush().map_err(output_error)?;
    }
    Ok(())
}

fn ranges(args: &Args, cluster: &mut Cluster) -> Result<BTreeMap<i32, Range<i64>>> {
    let partitions = select(slice::from_ref(&args.selection), &cluster.layout_of([&args.selection.topic])?)?;
    let mut look_up = |point| look_up(cluster, &partitions, point);
    let starts = look_up(Point::Start)?;
    let since = args.since.map(|time| look_up(Point::Time(time))).transpose()?;
    let until = args.until.map(|time| look_up(Point::Time(time))).transpose()?;
    let ends = look_up(if args.read_committed { Point::Stable } else { Point::End })?;
    let range = |name| {
        let (start, end) = (starts[name], ends[name]);
        let first = match (args.offset, &since) {
            (Some(offset), _) => {
                ensure!((start..=end).contains(&offset), "{name} starts at offset {start} and ends at {end}");
                offset
            }
            (_, Some(since)) => since[name],
            _ if args.from_beginning => start,
            _ => start.max(end - i64::from(args.last.unwrap_or(0))),
        };
        let open_end = if args.until_end { end } else { i64::MAX };
        Ok(first..until.as_ref().map_or(open_end, |until| end.min(until[name])))
    };
    partitions.iter().map(|name| Ok((name.index, range(name)?))).collect()
}

impl Format {
    fn line(&self, fetched: Fetched, decoder: Option<Decoder>) -> Vec<u8> {
        match self {
            Self::Bytes => fetched.record.value.unwrap_or_else(|| b"null".to_vec()),
            Self::Json => {
                let mut shown = json::show(fetched.offset, &fetched.record, decoder);
                shown["partition"] = fetched.partition.into();
                shown.to_string().into_bytes()
            }
            Self::Fields(fields) => fields_line(fields, &fetched, decoder).into_bytes(),
        }
    }
}

fn fields_line(fields: &[Field], Fetched { partition, offset, record }: &Fetched, decoder: Option<Decoder>) -> String {
    let decoded = decoder.and_then(|decoder| decoder.decode(record));
    let field = |field: &Field| match (field, &decoded) {
        (Field::Partition, _) => partition.to_string(),
        (Field::Offset, _) => offset.to_string(),
        (Field::Timestamp, _) => plain(&format_time(record.timestamp).into()),
        (Field::Headers, _) => {
            plain(&record.headers.iter().map(|(name, value)| format!("{name}={}", readable(value))).collect())
        }
        (Field::Key, Some((shown, _))) | (Field::Value, Some((_, shown))) => escape(&shown.to_string()),
        (Field::Key, None) => readable(&record.key),
        (Field::Value, None) => readable(&record.value),
    };
    fields.iter().map(field).collect::<Vec<_>>().join("\t")
}

fn readable(bytes: &Option<Vec<u8>>) -> String {
    let Some(bytes) = bytes else { return "null".to_owned() };
    bytes.utf8_chunks().map(|chunk| format!("{}{}", escape(chunk.valid()), chunk.invalid().escape_ascii())).collect()
}
