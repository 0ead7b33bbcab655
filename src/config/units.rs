//! Sizes, times, pairs and codecs as people type them on a command line.

use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::Compression;

pub const MIB: f64 = (1 << 20) as f64;

/// Far from where adding to an `Instant` could overflow.
const MAX_TIME: Duration = Duration::from_secs(365 * 24 * 3600);

pub fn size(text: &str) -> Result<u64, String> {
    let units = [("", 0), ("B", 0), ("KiB", 10), ("MiB", 20), ("GiB", 30), ("TiB", 40)];
    let bytes = scaled(text, &units.map(|(name, shift)| (name, (1_u64 << shift) as f64)));
    bytes.map(|bytes| bytes as u64).ok_or_else(|| "expected a size such as 100, 16KiB, 1MiB or 2GiB".to_owned())
}

pub fn positive_size(text: &str) -> Result<u64, String> {
    Some(size(text)?).filter(|&bytes| bytes > 0).ok_or_else(|| "it must be at least 1 byte".to_owned())
}

pub fn duration(text: &str) -> Result<Duration, String> {
    scaled(text, &[("", 1.0), ("ms", 1e-3), ("s", 1.0), ("m", 60.0), ("h", 3600.0)])
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .filter(|&time| time <= MAX_TIME)
        .ok_or_else(|| "expected a time such as 500ms, 10s, 5m or 1h, up to a year".to_owned())
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|time| !time.is_zero()).ok_or_else(|| "it must be above zero".to_owned())
}

pub fn key_value(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or_else(|| "expected KEY=VALUE".to_owned())
}

pub fn codec() -> impl TypedValueParser<Value = Compression> {
    let names = PossibleValuesParser::new(["none", "gzip", "snappy", "lz4", "zstd"]);
    names.map(|name| Compression::named(&name).unwrap_or(Compression::None))
}

fn scaled(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (_, factor) = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
    Some(number.parse::<f64>().ok()? * factor)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_scale_and_nonsense_is_refused() {
        assert_eq!(size("100"), Ok(100));
        assert_eq!(size("1.5kib"), Ok(1536));
        assert_eq!(duration("250ms"), Ok(Duration::from_millis(250)));
        assert_eq!(duration("2m"), Ok(Duration::from_secs(120)));
        assert!(["", "-1", "KiB", "1KB", "1.2.3"].iter().all(|text| size(text).is_err()));
        assert!(["0s", "1d", "99999999999999999999999h"].iter().all(|text| positive_duration(text).is_err()));
    }
}
