//! The JSON files of Kafka's reassignment tool. A field that is not understood is an error, since it may be a slip.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::cli::files;
use crate::client::layout::{Node, TopicPartition};
use crate::client::moves::Assignment;

const ANY_DIRECTORY: &str = "any";

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub replicas: Assignment,
    /// The replicas that are to be in a certain directory, by broker.
    pub directories: BTreeMap<Node, BTreeMap<TopicPartition, String>>,
}

impl Plan {
    pub fn between_brokers(replicas: Assignment) -> Self {
        Self { replicas, directories: BTreeMap::new() }
    }

    pub fn topics(&self) -> BTreeSet<&str> {
        self.replicas.keys().map(|name| &*name.topic).collect()
    }

    pub fn relocations(&self) -> impl Iterator<Item = (Node, &TopicPartition, &str)> {
        self.directories.iter().flat_map(|(&node, paths)| paths.iter().map(move |(name, path)| (node, name, &**path)))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with \"partitions\"")]
struct PlanFile {
    version: Option<i32>,
    partitions: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with \"topic\", \"partition\" and \"replicas\"")]
struct Entry {
    topic: String,
    partition: i32,
    replicas: Vec<Node>,
    log_dirs: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with \"topics\"")]
struct TopicsFile {
    version: Option<i32>,
    topics: Vec<TopicEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with \"topic\"")]
struct TopicEntry {
    topic: String,
}

pub fn read(path: &Path) -> Result<Plan> {
    parse(&files::text(path)?).with_context(|| path.display().to_string())
}

pub fn read_topics(path: &Path) -> Result<Vec<String>> {
    let topics = from_json(&files::text(path)?).and_then(|TopicsFile { version, topics }| {
        check_version(version)?;
        ensure!(!topics.is_empty(), "it lists no topics");
        Ok(topics.into_iter().map(|entry| entry.topic).collect())
    });
    topics.with_context(|| path.display().to_string())
}

/// One partition to a line, for editing and comparing.
pub fn write(assignment: &Assignment) -> String {
    let line = |(name, replicas): (&TopicPartition, &Vec<Node>)| {
        let (topic, index, dirs) = (json!(name.topic), name.index, json!(vec![ANY_DIRECTORY; replicas.len()]));
        format!(r#"  {{"topic":{topic},"partition":{index},"replicas":{},"log_dirs":{dirs}}}"#, json!(replicas))
    };
    format!("{{\"version\":1,\"partitions\":[\n{}\n]}}\n", assignment.iter().map(line).collect::<Vec<_>>().join(",\n"))
}

fn parse(text: &str) -> Result<Plan> {
    let PlanFile { version, partitions } = from_json(text)?;
    check_version(version)?;
    ensure!(!partitions.is_empty(), "it lists no partitions");
    let mut plan = Plan::default();
    for Entry { topic, partition, replicas, log_dirs } in partitions {
        let name = TopicPartition { topic, index: partition };
        ensure!(!replicas.is_empty(), "{name} has no replicas");
        ensure!(BTreeSet::from_iter(&replicas).len() == replicas.len(), "{name} has two replicas on one broker");
        let is_matched = log_dirs.as_ref().is_none_or(|paths| paths.len() == replicas.len());
        ensure!(is_matched, "{name} needs as many log_dirs as replicas");
        for (&node, path) in replicas.iter().zip(log_dirs.unwrap_or_default()) {
            if !path.eq_ignore_ascii_case(ANY_DIRECTORY) {
                ensure!(path.starts_with('/'), "{name}: {path:?} is neither \"any\" nor an absolute path");
                plan.directories.entry(node).or_default().insert(name.clone(), path);
            }
        }
        ensure!(plan.replicas.insert(name.clone(), replicas).is_none(), "{name} is listed twice");
    }
    Ok(plan)
}

fn from_json<T: DeserializeOwned>(text: &str) -> Result<T> {
    ensure!(!text.trim().is_empty(), "it is empty");
    match serde_json::from_str(text) {
        Err(error) if text.contains(['“', '”']) => {
            bail!("{error}; JSON needs straight quotes, and this has curly ones")
        }
        Err(error) if !error.is_data() => bail!("it is not valid JSON: {error}"),
        parsed => Ok(parsed?),
    }
}

fn check_version(version: Option<i32>) -> Result<()> {
    ensure!(version.is_none_or(|version| version == 1), "only version 1 is known");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_written_plan_reads_back() {
        let replicas =
            Assignment::from([(TopicPartition::new("a", 0), vec![2, 1]), (TopicPartition::new("b", 3), vec![1])]);
        assert_eq!(parse(&write(&replicas)).unwrap(), Plan::between_brokers(replicas));
    }

    #[test]
    fn directories_pair_with_replicas() {
        let plan =
            parse(r#"{"partitions": [{"topic": "a", "partition": 0, "replicas": [2, 1], "log_dirs": ["Any", "/d"]}]}"#);
        assert_eq!(Vec::from_iter(plan.unwrap().relocations()), [(1, &TopicPartition::new("a", 0), "/d")]);
    }

    #[test]
    fn a_slip_is_named() {
        for (fields, why) in [
            (r#""replicas": []"#, "a-0 has no replicas"),
            (r#""replicas": [1, 1]"#, "two replicas on one broker"),
            (r#""replicas": [1], "log_dirs": []"#, "as many log_dirs"),
            (r#""replicas": [1], "log_dirs": ["data"]"#, "absolute path"),
            (r#""replicas": [1], "logdirs": ["/d"]"#, "unknown field `logdirs`"),
            (r#""replicas": [1]}, {"topic": "a", "partition": 0, "replicas": [2]"#, "listed twice"),
            (r#"“replicas”: [1]"#, "curly"),
        ] {
            let error =
                parse(&format!(r#"{{"partitions": [{{"topic": "a", "partition": 0, {fields}}}]}}"#)).unwrap_err();
            assert!(error.to_string().contains(why), "{fields}: {error}");
        }
    }
}
