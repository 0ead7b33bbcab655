//! The kernel's files, below a root that may be a stand-in. Paths are given as the host itself would name them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

const SETTINGS: [&str; 3] = ["/sys", "/proc/sys", "/proc/irq"];
/// Writing "write through" to these can stop the kernel's flushes while the drive goes on caching.
const CACHE_MODES: [&str; 2] = ["write_cache", "cache_type"];

pub struct Host {
    root: PathBuf,
}

impl Host {
    pub fn open(root: &Path) -> Result<Self> {
        let root = root.canonicalize().with_context(|| format!("cannot open {}", root.display()))?;
        ensure!(root.join("sys").is_dir() && root.join("proc").is_dir(), "{} lacks sys or proc", root.display());
        Ok(Self { root })
    }

    /// Where this process finds the file.
    pub fn locate(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Follows links. One that leaves the root leads nowhere, so a stand-in never reaches the real kernel.
    pub fn resolve(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        Some(Path::new("/").join(self.locate(path).canonicalize().ok()?.strip_prefix(&self.root).ok()?))
    }

    pub fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        let bytes = fs::read(self.locate(self.resolve(path)?)).ok()?;
        Some(String::from_utf8_lossy(&bytes).trim().to_owned())
    }

    /// A setting in the form in which it can be written back: `a [b] c` gives `b`, and tabs become spaces.
    pub fn value(&self, path: impl AsRef<Path>) -> Option<String> {
        let text = self.read(path)?;
        let chosen = text.split_once('[').and_then(|(_, rest)| rest.split_once(']'));
        Some(chosen.map_or(&text[..], |(chosen, _)| chosen).split_whitespace().collect::<Vec<_>>().join(" "))
    }

    pub fn number(&self, path: impl AsRef<Path>) -> Option<u64> {
        self.read(path)?.parse().ok()
    }

    /// Whether a file that lists choices has this one.
    pub fn offers(&self, path: impl AsRef<Path>, choice: &str) -> bool {
        self.read(path).is_some_and(|choices| choices.split_whitespace().any(|offered| offered == choice))
    }

    /// The names in a directory, with `state2` before `state10`.
    pub fn list(&self, dir: impl AsRef<Path>) -> Vec<String> {
        let entries = self.resolve(dir).and_then(|dir| fs::read_dir(self.locate(dir)).ok()).into_iter().flatten();
        let mut names: Vec<_> = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect();
        names.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        names
    }

    /// Whether the kernel lets nobody write the file.
    pub fn is_fixed(&self, path: impl AsRef<Path>) -> bool {
        fs::metadata(self.locate(path)).is_ok_and(|metadata| metadata.permissions().readonly())
    }

    /// The limits on what is written stand here, since `revert` takes its paths from a file.
    pub fn write(&self, path: &Path, value: &str) -> io::Result<()> {
        let path = self.resolve(path).ok_or(io::ErrorKind::NotFound)?;
        if !SETTINGS.iter().any(|dir| path.starts_with(dir)) {
            return Err(io::Error::other("it is not a kernel setting"));
        }
        if CACHE_MODES.iter().any(|name| path.ends_with(name)) {
            return Err(io::Error::other("a write cache's mode is never changed"));
        }
        // The kernel takes a value only if it comes in one write.
        File::options().write(true).truncate(true).open(self.locate(path))?.write_all(format!("{value}\n").as_bytes())
    }
}
