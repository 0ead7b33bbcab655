//! The values of one scrape, and their text for Prometheus.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use prometheus::TextEncoder;
use prometheus::proto::{Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType};

use super::Timings;
use super::families::{Family, Kind};
use super::timings::{BOUNDS, Buckets};

pub trait Number {
    fn as_f64(&self) -> f64;
}

macro_rules! numbers {
    ($($type:ty => $convert:expr),+) => {$(
        impl Number for $type {
            fn as_f64(&self) -> f64 {
                $convert(*self)
            }
        }
    )+};
}
numbers!(u64 => |n| n as f64, i64 => |n| n as f64, usize => |n| n as f64, bool => f64::from, Duration => |d: Duration| d.as_secs_f64());

enum Value {
    Sum(f64),
    /// Several shards may know of it.
    Most(f64),
    Times(Box<Buckets>),
}

struct Series {
    kind: Kind,
    help: &'static str,
    labels: &'static [&'static str],
    values: BTreeMap<Vec<String>, Value>,
}

#[derive(Default)]
pub struct Sheet(BTreeMap<&'static str, Series>);

impl Series {
    fn put(&mut self, labels: Vec<String>, value: Value) {
        match self.values.entry(labels) {
            Entry::Vacant(place) => drop(place.insert(value)),
            Entry::Occupied(known) => match (known.into_mut(), value) {
                (Value::Sum(sum), Value::Sum(more)) => *sum += more,
                (Value::Most(most), Value::Most(other)) => *most = most.max(other),
                (Value::Times(times), Value::Times(more)) => times.add(&more),
                _ => unreachable!("a family's values are all merged in one way"),
            },
        }
    }
}

impl Sheet {
    /// Adds to what other shards report.
    pub fn add<const N: usize>(&mut self, family: &'static Family<N>, labels: [&str; N], value: impl Number) {
        self.put(family, labels, Value::Sum(value.as_f64()));
    }

    /// The largest that any shard reports is shown.
    pub fn set<const N: usize>(&mut self, family: &'static Family<N>, labels: [&str; N], value: impl Number) {
        self.put(family, labels, Value::Most(value.as_f64()));
    }

    pub fn time<const N: usize>(&mut self, family: &'static Family<N>, labels: [&str; N], timings: &Timings) {
        self.put(family, labels, Value::Times(Box::new(timings.buckets())));
    }

    fn put<const N: usize>(&mut self, family: &'static Family<N>, labels: [&str; N], value: Value) {
        let new = || Series { kind: family.kind, help: family.help, labels: &family.labels, values: BTreeMap::new() };
        self.0.entry(family.name).or_insert_with(new).put(labels.map(str::to_owned).into(), value);
    }

    pub fn merge(&mut self, other: Self) {
        for (name, series) in other.0 {
            let known = self.0.entry(name).or_insert(Series { values: BTreeMap::new(), ..series });
            series.values.into_iter().for_each(|(labels, value)| known.put(labels, value));
        }
    }

    pub fn render(self) -> String {
        let families = self.0.into_iter().map(|(name, Series { kind, help, labels, values })| {
            let mut family = MetricFamily::default();
            family.set_name(name.to_owned());
            family.set_help(help.to_owned());
            family.set_field_type(match kind {
                Kind::Counter => MetricType::COUNTER,
                Kind::Gauge => MetricType::GAUGE,
                Kind::Histogram => MetricType::HISTOGRAM,
            });
            family.set_metric(values.into_iter().map(|(values, value)| metric(labels, values, value)).collect());
            family
        });
        TextEncoder::new().encode_to_string(&Vec::from_iter(families)).expect("every family has a name and a value")
    }
}

fn metric(names: &[&str], values: Vec<String>, value: Value) -> Metric {
    let label = |(&name, value): (&&str, String)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.to_owned());
        pair.set_value(value);
        pair
    };
    let mut metric = Metric::default();
    metric.set_label(names.iter().zip(values).map(label).collect());
    match value {
        Value::Sum(number) | Value::Most(number) => {
            let (mut counter, mut gauge) = (Counter::default(), Gauge::default());
            counter.set_value(number);
            gauge.set_value(number);
            metric.set_counter(counter);
            metric.set_gauge(gauge);
        }
        Value::Times(times) => metric.set_histogram(histogram(&times)),
    }
    metric
}

fn histogram(times: &Buckets) -> Histogram {
    let (mut histogram, mut so_far) = (Histogram::default(), 0);
    let bucket = |(&micros, count): (&u64, u64)| {
        let mut bucket = Bucket::default();
        so_far += count;
        bucket.set_upper_bound(micros as f64 / 1e6);
        bucket.set_cumulative_count(so_far);
        bucket
    };
    histogram.set_bucket(BOUNDS.iter().zip(times.counts).map(bucket).collect());
    histogram.set_sample_count(times.counts.iter().sum());
    histogram.set_sample_sum(times.total.as_secs_f64());
    histogram
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::families;

    #[test]
    fn shards_add_up_and_labels_stay_text() {
        let mut whole = Sheet::default();
        for micros in [90, 1500] {
            let (mut sheet, timings) = (Sheet::default(), Timings::default());
            timings.record(Duration::from_micros(micros));
            sheet.time(&families::REQUEST_SECONDS, ["Fetch"], &timings);
            sheet.add(&families::CONSUMER_LAG, ["a\"}\nb\\", "t"], micros);
            whole.merge(sheet);
        }
        let text = whole.render();
        for line in [
            r#"bobbin_consumer_lag{group="a\"}\nb\\",topic="t"} 1590"#,
            r#"bobbin_request_seconds_bucket{api="Fetch",le="0.00005"} 0"#,
            r#"bobbin_request_seconds_bucket{api="Fetch",le="0.001"} 1"#,
            r#"bobbin_request_seconds_bucket{api="Fetch",le="0.002"} 2"#,
            r#"bobbin_request_seconds_bucket{api="Fetch",le="+Inf"} 2"#,
            r#"bobbin_request_seconds_sum{api="Fetch"} 0.00159"#,
        ] {
            assert!(text.lines().any(|found| found == line), "{line} is not in\n{text}");
        }
    }
}
