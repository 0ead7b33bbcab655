//! The tree of files that outlives a process. A clone shares all that neither copy changes.

use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::contents::{Contents, DirChange, Durability, FileChange, Inode, Luck};
use crate::env::{BLOCK, Entry, align_up};

#[derive(Clone)]
pub struct Drive {
    files: Vec<Rc<Contents<FileChange>>>,
    dirs: Vec<Rc<Contents<DirChange>>>,
}

fn missing() -> io::Error {
    io::Error::from_raw_os_error(libc::ENOENT)
}

impl Default for Drive {
    fn default() -> Self {
        Self { files: Vec::new(), dirs: vec![Rc::new(Contents::durably(Default::default()))] }
    }
}

impl Drive {
    pub fn with_dirs(dirs: &[PathBuf]) -> Self {
        let mut drive = Self::default();
        dirs.iter().for_each(|dir| drive.create_dir(dir).unwrap());
        drive.settle(Inode::Dir(0), 0..=u64::MAX, Durability::Synced);
        drive
    }

    pub fn find(&self, path: &Path) -> io::Result<Inode> {
        let mut names = path.to_str().unwrap().split('/').filter(|name| !name.is_empty());
        names.try_fold(Inode::Dir(0), |inode, name| match inode {
            Inode::Dir(dir) => self.dirs[dir].visible.get(name).copied().ok_or_else(missing),
            Inode::File(_) => Err(io::ErrorKind::NotADirectory.into()),
        })
    }

    pub fn find_file(&self, path: &Path) -> io::Result<usize> {
        match self.find(path)? {
            Inode::File(file) => Ok(file),
            Inode::Dir(_) => Err(io::ErrorKind::IsADirectory.into()),
        }
    }

    fn find_dir(&self, path: &Path) -> io::Result<usize> {
        match self.find(path)? {
            Inode::Dir(dir) => Ok(dir),
            Inode::File(_) => Err(io::ErrorKind::NotADirectory.into()),
        }
    }

    pub fn bytes(&self, file: usize) -> &[u8] {
        &self.files[file].visible
    }

    pub fn read(&self, path: &Path) -> io::Result<&[u8]> {
        Ok(self.bytes(self.find_file(path)?))
    }

    pub fn list(&self, dir: &Path) -> io::Result<Vec<Entry>> {
        let entry = |(name, inode): (&Rc<str>, &Inode)| match *inode {
            Inode::File(file) => {
                Entry { name: String::from(&**name), is_dir: false, len: self.bytes(file).len() as u64 }
            }
            Inode::Dir(_) => Entry { name: String::from(&**name), is_dir: true, len: 0 },
        };
        Ok(self.dirs[self.find_dir(dir)?].visible.iter().map(entry).collect())
    }

    /// The path and length of each file whose name has this ending.
    pub fn files(&self, dir: &Path, ending: &str) -> io::Result<Vec<(PathBuf, u64)>> {
        let wanted = self.list(dir)?.into_iter().filter(|file| file.name.ends_with(ending));
        Ok(wanted.map(|file| (dir.join(file.name), file.len)).collect())
    }

    /// What a directory and all in it take, in whole blocks.
    pub fn bytes_used(&self, dir: &Path) -> u64 {
        let used = |it: Entry| if it.is_dir { self.bytes_used(&dir.join(it.name)) } else { align_up(it.len) };
        BLOCK + self.list(dir).into_iter().flatten().map(used).sum::<u64>()
    }

    pub fn change_file(&mut self, file: usize, change: FileChange) -> u64 {
        Rc::make_mut(&mut self.files[file]).change(change)
    }

    fn change_parent(&mut self, path: &Path, change: impl FnOnce(Rc<str>) -> DirChange) -> io::Result<()> {
        let dir = self.find_dir(path.parent().unwrap())?;
        Rc::make_mut(&mut self.dirs[dir]).change(change(name_of(path)));
        Ok(())
    }

    pub fn create(&mut self, path: &Path) -> io::Result<usize> {
        if self.find(path).is_err() {
            let inode = Inode::File(self.files.len());
            self.change_parent(path, |name| DirChange::Link(name, inode))?;
            self.files.push(Rc::new(Contents::durably(Vec::new())));
        }
        self.find_file(path)
    }

    pub fn create_dir(&mut self, path: &Path) -> io::Result<()> {
        if self.find(path).is_err() {
            let inode = Inode::Dir(self.dirs.len());
            self.change_parent(path, |name| DirChange::Link(name, inode))?;
            self.dirs.push(Rc::new(Contents::durably(Default::default())));
        }
        self.find_dir(path).map(drop)
    }

    pub fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        assert_eq!(from.parent(), to.parent(), "a rename stays in its directory");
        let inode = self.find(from)?;
        if self.list(to).is_ok_and(|entries| !entries.is_empty()) {
            return Err(io::ErrorKind::DirectoryNotEmpty.into());
        }
        self.change_parent(from, |name| DirChange::Rename(name, name_of(to), inode))
    }

    pub fn unlink(&mut self, path: &Path) -> io::Result<()> {
        let inode = self.find(path)?;
        self.change_parent(path, |name| DirChange::Unlink(name, inode))
    }

    /// The changes that a sync which starts now would cover.
    pub fn changes_so_far(&self, inode: Inode) -> RangeInclusive<u64> {
        match inode {
            Inode::File(file) => 0..=self.files[file].latest(),
            Inode::Dir(dir) => 0..=self.dirs[dir].latest(),
        }
    }

    pub fn settle(&mut self, inode: Inode, changes: RangeInclusive<u64>, to: Durability) {
        match inode {
            Inode::File(file) => Rc::make_mut(&mut self.files[file]).settle(changes, to),
            Inode::Dir(dir) => Rc::make_mut(&mut self.dirs[dir]).settle(changes, to),
        }
    }

    /// Whether a removed sync has left anything at risk.
    pub fn is_exposed(&self) -> bool {
        self.files.iter().any(|file| file.has(Durability::Exposed))
            || self.dirs.iter().any(|dir| dir.has(Durability::Exposed))
    }

    pub fn cut_power(&mut self, mut luck: Luck) {
        self.files.iter_mut().for_each(|file| file.cut_power(&mut luck));
        self.dirs.iter_mut().for_each(|dir| dir.cut_power(&mut luck));
    }

    /// Gives a directory what it held in `earlier`, which is a clone of this drive.
    pub fn put_back(&mut self, dir: &Path, earlier: &Self) {
        match earlier.find(dir).unwrap() {
            Inode::File(file) => self.files[file] = earlier.files[file].clone(),
            Inode::Dir(index) => {
                self.dirs[index] = earlier.dirs[index].clone();
                earlier.list(dir).unwrap().iter().for_each(|entry| self.put_back(&dir.join(&entry.name), earlier));
            }
        }
    }

    /// Changes stored bytes behind the program's back, for good.
    pub fn damage(&mut self, path: &Path, harm: impl FnOnce(&mut Vec<u8>)) {
        let file = self.find_file(path).unwrap();
        let mut bytes = self.bytes(file).to_vec();
        harm(&mut bytes);
        self.files[file] = Rc::new(Contents::durably(bytes));
    }
}

fn name_of(path: &Path) -> Rc<str> {
    path.file_name().unwrap().to_str().unwrap().into()
}
