//! A record as JSON. `consume` writes this form and `produce` reads it, and no byte is lost on the way.

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::internal::Decoder;
use crate::client::records::Record;

/// Text where the bytes are UTF-8.
#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a string, null or {\"base64\": \"...\"}")]
enum Payload {
    Text(String),
    Binary { base64: String },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Given {
    key: Option<Payload>,
    value: Option<Payload>,
    #[serde(default)]
    headers: Vec<(String, Option<Payload>)>,
    timestamp: Option<i64>,
    partition: Option<i32>,
    #[serde(default, rename = "offset")]
    _offset: IgnoredAny,
}

/// A record that `decoder` does not understand is shown as it is.
pub fn show(offset: i64, record: &Record, decoder: Option<Decoder>) -> Value {
    let decoded = decoder.and_then(|decoder| decoder.decode(record));
    let (key, value) = decoded.unwrap_or_else(|| (payload(record.key.as_deref()), payload(record.value.as_deref())));
    let headers: Value = record.headers.iter().map(|(name, value)| json!([name, payload(value.as_deref())])).collect();
    json!({"offset": offset, "timestamp": record.timestamp, "key": key, "value": value, "headers": headers})
}

/// Gives the record, and its partition if the line names one.
pub fn parse(line: &[u8], now_ms: i64) -> Result<(Option<i32>, Record)> {
    ensure!(line.trim_ascii_start().starts_with(b"{"), "expected a JSON object in UTF-8");
    // The caller knows the line's real number.
    let given: Given = serde_json::from_slice(line).map_err(|why| anyhow!(why.to_string().replace(" line 1 ", " ")))?;
    let headers = given.headers.into_iter().map(|(name, value)| Ok((name, bytes(value)?))).collect::<Result<_>>()?;
    let timestamp = given.timestamp.unwrap_or(now_ms);
    Ok((given.partition, Record { timestamp, key: bytes(given.key)?, value: bytes(given.value)?, headers }))
}

fn payload(bytes: Option<&[u8]>) -> Value {
    let Some(bytes) = bytes else { return Value::Null };
    str::from_utf8(bytes).map_or_else(|_| json!({"base64": STANDARD.encode(bytes)}), Value::from)
}

fn bytes(payload: Option<Payload>) -> Result<Option<Vec<u8>>> {
    let bytes = payload.map(|payload| match payload {
        Payload::Text(text) => Ok(text.into_bytes()),
        Payload::Binary { base64 } => STANDARD.decode(base64).context("the base64 is malformed"),
    });
    bytes.transpose()
}
