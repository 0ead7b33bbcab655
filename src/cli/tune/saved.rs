//! The values from before the first `apply`, kept in a file for `revert`.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::finding::Change;
use super::host::Host;

const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
pub struct Saved {
    version: u64,
    boot_id: String,
    /// In the order in which they were first changed.
    pub originals: Vec<Original>,
}

#[derive(Serialize, Deserialize)]
pub struct Original {
    pub path: PathBuf,
    pub value: String,
}

impl Saved {
    /// Values from an earlier boot are dropped. The boot undid the changes, and may have given the same names and
    /// interrupt numbers to other devices.
    pub fn load(host: &Host, file: &Path) -> Result<Self> {
        let boot_id = host.read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let found = match fs::read(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            read => Some(read.map_err(Into::into).and_then(|bytes| Self::parse(&bytes))),
        };
        let found = found.transpose().with_context(|| format!("cannot use the saved values in {}", file.display()))?;
        let current = found.filter(|saved| saved.boot_id == boot_id);
        Ok(current.unwrap_or(Self { version: VERSION, boot_id, originals: Vec::new() }))
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        // The version comes first, since another one may have another shape.
        let document: serde_json::Value = serde_json::from_slice(bytes)?;
        let version = document["version"].as_u64().context("it names no version")?;
        ensure!(version <= VERSION, "it has version {version}, and this bobbin reads up to {VERSION}: use a newer one");
        Ok(serde_json::from_value(document)?)
    }

    /// A setting that is known already keeps its first value.
    pub fn remember(&mut self, change: &Change) {
        if self.originals.iter().all(|original| original.path != change.path) {
            self.originals.push(Original { path: change.path.clone(), value: change.from.clone() });
        }
    }

    /// Replaces the file in one step, durably. With nothing to keep, removes it.
    pub fn store(&self, file: &Path) -> Result<()> {
        let replace = || -> io::Result<()> {
            if !self.originals.is_empty() {
                let draft = file.with_added_extension("new");
                let mut out = File::create(&draft)?;
                out.write_all(&serde_json::to_vec_pretty(self)?)?;
                out.sync_all()?;
                fs::rename(draft, file)?;
            } else if file.exists() {
                fs::remove_file(file)?;
            }
            File::open(directory_of(file))?.sync_all()
        };
        replace().with_context(|| format!("cannot save the old values in {}", file.display()))
    }
}

/// Keeps out a second run, which could take this one's changes for the originals. Makes the file's directory.
pub fn lock(file: &Path) -> Result<File> {
    let dir = directory_of(file);
    let open = || -> io::Result<File> {
        let whole = std::path::absolute(dir)?;
        let missing = whole.ancestors().take_while(|dir| !dir.exists()).count();
        fs::create_dir_all(dir)?;
        whole.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())?;
        File::open(dir)
    };
    let lock = open().with_context(|| format!("cannot keep the old values in {}", dir.display()))?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => anyhow!("{} is locked: another `bobbin tune` is running", dir.display()),
        TryLockError::Error(error) => anyhow!("cannot lock {}: {error}", dir.display()),
    })?;
    Ok(lock)
}

fn directory_of(file: &Path) -> &Path {
    file.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
