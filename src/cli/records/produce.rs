//! `bobbin produce`: lines in, records out.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader};

use anyhow::{Context, Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use jiff::Timestamp;

use super::json;
use crate::cli::output::{Output, Table, row};
use crate::client::Cluster;
use crate::client::producer::{Producer, partition_for};
use crate::client::records::Record;
use crate::config::Compression;
use crate::config::units::{codec, key_value};

/// What is read at once is sent together, so a file goes in large batches and a typed line goes at once.
const READ_BYTES: usize = 256 << 10;

#[derive(clap::Args)]
pub struct Args {
    topic: String,
    /// Write to this partition [default: by the key's hash as in Java, or else each in turn]
    #[arg(long, short, value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// The key of every record.
    #[arg(long, short, conflicts_with = "key_separator")]
    key: Option<String>,
    /// Split each line at the first of these, into a key and a value.
    #[arg(long, short = 'K', value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    key_separator: Option<String>,
    /// A header for every record. May be repeated.
    #[arg(long, short = 'H', value_name = "NAME=VALUE", value_parser = key_value)]
    header: Vec<(String, String)>,
    /// A key or value that stands for null, as in a tombstone.
    #[arg(long, value_name = "TEXT")]
    null_marker: Option<String>,
    /// Read each line as a record in JSON, as `consume --json` prints it.
    #[arg(long, conflicts_with_all = ["key", "key_separator", "null_marker"])]
    from_json: bool,
    /// How to compress the batches.
    #[arg(long, value_name = "CODEC", default_value = "none", value_parser = codec())]
    compression: Compression,
}

pub fn run(args: Args, cluster: &mut Cluster, out: Output) -> Result<()> {
    let mut producer = Producer::new(cluster, &args.topic, args.compression)?;
    let outcome = copy(&args, &mut producer);
    // Also after a failure, so that the operator knows how far it came.
    let rows = producer.written().iter().map(|(&index, written)| row![index, written.records, written.last_offset]);
    out.show(Table::new(&["partition", "records", "last_offset"], rows)).and(outcome)
}

/// Stops at the first bad line, having written those before it.
fn copy(args: &Args, producer: &mut Producer) -> Result<()> {
    let partitions = producer.partitions()?;
    let mut input = BufReader::with_capacity(READ_BYTES, io::stdin().lock());
    let (mut pending, mut line) = (BTreeMap::<i32, Vec<Record>>::new(), Vec::new());
    let mut keyless = fastrand::i32(0..partitions);
    for number in 1_u64.. {
        if !input.buffer().contains(&b'\n') {
            flush(producer, &mut pending)?;
            keyless = (keyless + 1) % partitions;
        }
        line.clear();
        if input.read_until(b'\n', &mut line).context("cannot read standard input")? == 0 {
            break;
        }
        let text = line.strip_suffix(b"\n").map_or(&line[..], |text| text.strip_suffix(b"\r").unwrap_or(text));
        let text = text.strip_prefix("\u{feff}".as_bytes()).filter(|_| number == 1).unwrap_or(text);
        if args.from_json && text.trim_ascii().is_empty() {
            continue;
        }
        match place(args, text, partitions, keyless) {
            Ok((index, record)) => pending.entry(index).or_default().push(record),
            Err(error) => return flush(producer, &mut pending).and(Err(error.context(format!("line {number}")))),
        }
    }
    Ok(())
}

fn flush(producer: &mut Producer, pending: &mut BTreeMap<i32, Vec<Record>>) -> Result<()> {
    std::mem::take(pending).into_iter().try_for_each(|(index, records)| producer.send(index, &records))
}

fn place(args: &Args, line: &[u8], partitions: i32, keyless: i32) -> Result<(i32, Record)> {
    let now_ms = Timestamp::now().as_millisecond();
    let (named, mut record) =
        if args.from_json { json::parse(line, now_ms)? } else { (None, split(args, line, now_ms)?) };
    record.headers.extend(args.header.iter().map(|(name, value)| (name.clone(), Some(value.clone().into_bytes()))));
    let by_key = || record.key.as_deref().map_or(keyless, |key| partition_for(key, partitions));
    let index = args.partition.or(named).unwrap_or_else(by_key);
    ensure!((0..partitions).contains(&index), "topic {} has no partition {index}", args.topic);
    Ok((index, record))
}

fn split(args: &Args, line: &[u8], timestamp: i64) -> Result<Record> {
    let (key, value) = match &args.key_separator {
        None => (args.key.as_deref().map(str::as_bytes), line),
        Some(separator) => {
            let at = line.windows(separator.len()).position(|window| window == separator.as_bytes());
            let at = at.with_context(|| format!("there is no {separator:?} between a key and a value"))?;
            (Some(&line[..at]), &line[at + separator.len()..])
        }
    };
    let field = |bytes: &[u8]| (Some(bytes) != args.null_marker.as_deref().map(str::as_bytes)).then(|| bytes.to_vec());
    Ok(Record { timestamp, key: key.and_then(field), value: field(value), headers: Vec::new() })
}
