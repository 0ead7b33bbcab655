//! Values that several commands take as arguments.

use std::collections::BTreeSet;
use std::ops::Range;
use std::str::FromStr;

use anyhow::{Result, ensure};
use jiff::tz::Offset;
use jiff::{Span, Timestamp, civil};

use crate::client::Cluster;
use crate::client::layout::{Layout, TopicPartition};
use crate::client::offsets::{Offsets, Point, look_up};

/// The years 2001 to 2286. Seconds, microseconds and dates written without separators all fall outside.
const EPOCH_MILLISECONDS: Range<i64> = 1_000_000_000_000..10_000_000_000_000;
/// How far ahead a wrong clock or zone may put a time that is meant as the present.
const CLOCK_SLACK_MS: i64 = 24 * 60 * 60 * 1000;

/// A moment, in milliseconds since 1970. As in Kafka's tools, one without a zone is in UTC.
pub fn datetime(text: &str) -> Result<i64, String> {
    if let Ok(number) = text.parse::<u128>() {
        let ms = i64::try_from(number).ok().filter(|ms| EPOCH_MILLISECONDS.contains(ms));
        return ms.ok_or_else(|| "a number must be milliseconds since 1970, which have 13 digits".to_owned());
    }
    let in_utc = || Offset::UTC.to_timestamp(text.parse::<civil::DateTime>().ok()?).ok();
    // A zone's name with no offset would be ignored.
    match text.parse().ok().or_else(|| in_utc().filter(|_| !text.contains('['))).map(Timestamp::as_millisecond) {
        Some(ms) if (0..EPOCH_MILLISECONDS.end).contains(&ms) => Ok(ms),
        Some(_) => Err("expected a year from 1970 to 2286".to_owned()),
        None => {
            Err("expected a time such as 2025-03-01T12:00:00 (UTC), 2025-03-01T12:00+01:00 or milliseconds since 1970"
                .to_owned())
        }
    }
}

/// The moment that lies so long ago.
pub fn ago(text: &str) -> Result<i64, String> {
    let span = text.parse::<Span>().ok().filter(|span| !span.is_negative());
    let moment = span.and_then(|span| Offset::UTC.to_datetime(Timestamp::now()).checked_sub(span).ok());
    let moment = moment.and_then(|moment| Offset::UTC.to_timestamp(moment).ok());
    moment.map(Timestamp::as_millisecond).ok_or_else(|| "expected a duration such as 90s, 15m, 2d or PT1H".to_owned())
}

pub fn datetime_or_ago(text: &str) -> Result<i64, String> {
    datetime(text).or_else(|why| ago(text).map_err(|_| format!("{why}, or a duration such as 15m or 2d")))
}

/// The first offsets of this time or later, for a command that gives up what lies before them. A time in the future that
/// no record has reached is taken for a slip, and `instead` names the option that means the end.
pub fn offsets_at(ms: i64, partitions: &[TopicPartition], instead: &str, cluster: &mut Cluster) -> Result<Offsets> {
    let ends = look_up(cluster, partitions, Point::End)?;
    let found = look_up(cluster, partitions, Point::Time(ms))?;
    ensure!(
        ms <= Timestamp::now().as_millisecond() + CLOCK_SLACK_MS || found.iter().any(|(name, &at)| at < ends[name]),
        "{} is in the future and after every record, so nothing was changed; if you mean the end, use {instead}",
        format_time(ms).unwrap_or_default()
    );
    Ok(found)
}

/// `None` for a record that has no time.
pub fn format_time(ms: i64) -> Option<String> {
    Timestamp::from_millisecond(ms).ok().filter(|_| ms >= 0).map(|time| format!("{time:.3}"))
}

/// `orders` or `orders:0,2`.
#[derive(Clone)]
pub struct Selection {
    pub topic: String,
    indexes: Option<Vec<i32>>,
}

impl FromStr for Selection {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((topic, list)) = text.split_once(':') else { return Ok(Self { topic: text.into(), indexes: None }) };
        let indexes = list.split(',').map(|index| index.trim().parse()).collect::<Result<_, _>>();
        let indexes = indexes.map_err(|_| "expected a topic, or a topic and partitions as in orders:0,2".to_owned())?;
        Ok(Self { topic: topic.to_owned(), indexes: Some(indexes) })
    }
}

/// The partitions that `selections` name, each once. All must exist.
pub fn select(selections: &[Selection], layout: &Layout) -> Result<Vec<TopicPartition>> {
    let mut selected = BTreeSet::new();
    for Selection { topic, indexes } in selections {
        let all = layout.topic(topic)?.partitions.keys();
        for index in indexes.clone().unwrap_or_else(|| all.copied().collect()) {
            let name = TopicPartition::new(topic, index);
            layout.partition(&name)?;
            selected.insert(name);
        }
    }
    Ok(selected.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_a_moment_gives_the_same_and_unclear_ones_are_refused() {
        for text in ["2024-01-02", "2024-01-02T00:00:00.000", "2024-01-02 01:00+01:00", "1704153600000"] {
            assert_eq!(datetime(text), Ok(1_704_153_600_000), "{text}");
        }
        let other_units = ["1704153600", "1704153600000000", "1704153600000000000", "20240102", "202401021200"];
        let other_years = ["0224-01-02", "1969-12-31T23:59:59.999", "3024-01-02", "20240102120000"];
        for text in [&["", "01/02/2024", "2024-01-02T00:00[Asia/Tokyo]"], &other_units[..], &other_years].concat() {
            assert!(datetime(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_count_back_from_now() {
        for text in ["1d", "24h", "P1D", "PT1440M"] {
            let back = -ago(text).unwrap() + Timestamp::now().as_millisecond();
            assert_eq!(back / 60_000, 24 * 60, "{text}");
        }
        assert!(ago("-1h").is_err() && ago("5").is_err());
    }
}
