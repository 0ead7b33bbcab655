//! A directory's identity, in `meta.properties`. There is no format step: the first start writes it.

use std::collections::BTreeMap;
use std::path::Path;

use super::{At, StorageError, if_present, sealed};
use crate::env::Env;
use crate::types::{Id, Level, NodeId};

pub const FILE: &str = "meta.properties";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub directory: Id,
    pub node: NodeId,
    pub cluster_id: String,
    /// Tells this cluster from an earlier or later one with the same id.
    pub incarnation: Id,
    /// The cluster's, and so the file's version.
    pub level: Level,
}

impl Identity {
    pub async fn read(env: &impl Env, dir: &Path) -> Result<Option<Self>, StorageError> {
        let path = dir.join(FILE);
        if_present(env.read_small(&path).await).at(&path)?.map(|file| Self::parse(&file, &path)).transpose()
    }

    pub async fn write(&self, env: &impl Env, dir: &Path) -> Result<(), StorageError> {
        let mut file = Vec::new();
        let mut writer = java_properties::PropertiesWriter::new(&mut file);
        let fields = [
            ("version", "1".to_owned()),
            (Level::FEATURE, self.level.number().to_string()),
            ("cluster.id", self.cluster_id.clone()),
            ("cluster.incarnation", self.incarnation.to_string()),
            ("node.id", self.node.0.to_string()),
            ("directory.id", self.directory.to_string()),
        ];
        let written = fields.iter().try_for_each(|(key, value)| writer.write(key, value));
        written.and_then(|()| writer.finish()).expect("writing to memory cannot fail");
        sealed::replace(env, &dir.join(FILE), file.into()).await
    }

    pub fn parse(file: &[u8], path: &Path) -> Result<Self, StorageError> {
        let damaged = |what: String| StorageError::Damaged { path: path.to_owned(), what };
        let fields: BTreeMap<_, _> =
            java_properties::read(file).map_err(|e| damaged(e.to_string()))?.into_iter().collect();
        if !fields.contains_key(Level::FEATURE) && fields.contains_key("version") {
            return Err(StorageError::Mismatch(format!(
                "{} was written by Apache Kafka, whose metadata bobbin cannot take over: \
                 point log.dirs at an empty directory, which needs no formatting",
                path.display()
            )));
        }
        fn field<T: std::str::FromStr>(fields: &BTreeMap<String, String>, key: &str) -> Result<T, String> {
            fields.get(key).and_then(|value| value.trim().parse().ok()).ok_or_else(|| format!("it has no valid {key}"))
        }
        let (found, known) = (field(&fields, Level::FEATURE).map_err(damaged)?, Level::LATEST.number() as u16);
        if found > known {
            return Err(StorageError::NewerFormat { path: path.to_owned(), found, known });
        }
        Ok(Self {
            level: Level::numbered(found as i16).unwrap_or_default(),
            directory: field(&fields, "directory.id").map_err(damaged)?,
            node: NodeId(field(&fields, "node.id").map_err(damaged)?),
            cluster_id: field(&fields, "cluster.id").map_err(damaged)?,
            incarnation: field(&fields, "cluster.incarnation").map_err(damaged)?,
        })
    }
}
