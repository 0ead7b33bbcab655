//! Prints what segments hold, as it is read: a segment may have millions of batches.

use std::io::{self, BufWriter, StdoutLock, Write};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::segment::{Found, Segment};
use super::topic_of;
use crate::cli::exit::{No, output_error};
use crate::cli::output::{Output, counted, escape};
use crate::cli::records::internal::Decoder;
use crate::cli::records::json;
use crate::cli::values::format_time;
use crate::client::records::unpack;
use crate::protocol::batch::Header;
use crate::protocol::marker::{Marker, Outcome};

type Fields = Vec<(&'static str, Value)>;

struct Dump {
    lines: BufWriter<StdoutLock<'static>>,
    as_json: bool,
    with_records: bool,
    damaged: usize,
}

pub fn run(segments: &[PathBuf], with_records: bool, out: Output) -> Result<()> {
    let mut dump = Dump { lines: BufWriter::new(io::stdout().lock()), as_json: out.json, with_records, damaged: 0 };
    segments.iter().try_for_each(|path| dump.segment(path).with_context(|| path.display().to_string()))?;
    dump.lines.flush().map_err(output_error)?;
    ensure!(dump.damaged == 0, No(format!("Found damage in {}.", counted(dump.damaged, "place"))));
    Ok(())
}

impl Dump {
    fn segment(&mut self, path: &Path) -> Result<()> {
        let decoder = path::absolute(path)?.parent().and_then(topic_of).and_then(Decoder::of_topic);
        let mut segment = Segment::open(path)?;
        self.line("segment", vec![("file", path.to_string_lossy().into())])?;
        while let Some((position, found)) = segment.read()? {
            match found {
                Found::Batch(header, batch) => self.batch(position, &header, &batch, decoder)?,
                Found::Garbage(why) => self.damage(position, why)?,
            }
        }
        Ok(())
    }

    fn batch(&mut self, position: u64, header: &Header, batch: &[u8], decoder: Option<Decoder>) -> Result<()> {
        self.line("batch", batch_fields(position, header, batch))?;
        match unpack(header, batch) {
            Err(why) => self.damage(position, &why.to_string()),
            Ok(_) if !self.with_records || header.is_control() => Ok(()),
            Ok(records) => records.iter().try_for_each(|(offset, record)| {
                let mut shown = json::show(*offset, record, decoder);
                let names = ["offset", "timestamp", "headers", "key", "value"];
                self.line("record", names.map(|name| (name, shown[name].take())).into())
            }),
        }
    }

    fn damage(&mut self, position: u64, why: &str) -> Result<()> {
        self.damaged += 1;
        self.line("damage", vec![("position", position.into()), ("problem", why.into())])
    }

    fn line(&mut self, kind: &str, fields: Fields) -> Result<()> {
        let line = if self.as_json {
            fields.into_iter().chain([("type", kind.into())]).collect::<Value>().to_string()
        } else {
            let pair = |(name, value): (&str, Value)| {
                let time = value.as_i64().filter(|_| name.ends_with("timestamp")).and_then(format_time);
                format!(" {name}={}", time.unwrap_or_else(|| escape(&value.to_string())))
            };
            format!("{kind:7}{}", fields.into_iter().map(pair).collect::<String>())
        };
        writeln!(self.lines, "{line}").map_err(output_error)
    }
}

fn batch_fields(position: u64, header: &Header, batch: &[u8]) -> Fields {
    let mut fields: Fields = vec![
        ("position", position.into()),
        ("bytes", header.len.into()),
        ("base_offset", header.base_offset.0.into()),
        ("last_offset", header.last_offset().0.into()),
        ("records", header.count.into()),
        ("leader_epoch", header.leader_epoch.0.into()),
        ("max_timestamp", header.max_timestamp.into()),
        ("compression", header.compression().map(|codec| format!("{codec:?}").to_lowercase()).into()),
    ];
    if header.producer_id >= 0 {
        fields.push(("producer_id", header.producer_id.into()));
        fields.push(("producer_epoch", header.producer_epoch.into()));
        fields.push(("sequence", header.base_sequence.into()));
        fields.push(("transactional", header.is_transactional().into()));
    }
    if let Some(marker) = Marker::read(batch) {
        fields.push(("marker", if marker.outcome == Outcome::Commit { "commit" } else { "abort" }.into()));
    }
    fields
}
