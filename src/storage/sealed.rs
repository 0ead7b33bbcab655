//! Small files that are replaced whole: a magic word, a version, a body and a checksum.

use std::path::Path;

use bytes::Bytes;

use super::{At, StorageError, if_present, patiently};
use crate::env::{Disk, Env};
use crate::types::codec::{Codec, Malformed};

/// Takes a file's version and its body.
type Decode<T> = fn(u16, &[u8]) -> Result<T, Malformed>;

pub struct Format {
    pub magic: &'static [u8; 8],
    pub version: u16,
}

impl Format {
    pub fn seal(&self, body: impl FnOnce(&mut Vec<u8>)) -> Bytes {
        let mut out = self.magic.to_vec();
        self.version.put(&mut out);
        body(&mut out);
        crc32c::crc32c(&out).put(&mut out);
        out.into()
    }

    pub async fn read<T>(&self, env: &impl Disk, path: &Path, decode: Decode<T>) -> Result<Option<T>, StorageError> {
        if_present(env.read_small(path).await).at(path)?.map(|file| self.unseal(&file, path, decode)).transpose()
    }

    pub fn unseal<T>(&self, file: &[u8], path: &Path, decode: Decode<T>) -> Result<T, StorageError> {
        let damaged = |what: &str| StorageError::Damaged { path: path.to_owned(), what: what.to_owned() };
        let (covered, crc) = file.split_last_chunk().ok_or_else(|| damaged("it is too short"))?;
        let mut body = covered.strip_prefix(self.magic).ok_or_else(|| damaged("it lacks its magic word"))?;
        let found = u16::get(&mut body).map_err(|_| damaged("it is too short"))?;
        // A newer format may keep its checksum elsewhere, so the version is looked at first.
        if found > self.version {
            return Err(StorageError::NewerFormat { path: path.to_owned(), found, known: self.version });
        }
        if crc32c::crc32c(covered) != u32::from_be_bytes(*crc) {
            return Err(damaged("its checksum is wrong"));
        }
        decode(found, body).map_err(|malformed| damaged(&malformed.to_string()))
    }
}

/// After a crash the file has its old contents or its new ones. After this returns, it has the new.
pub async fn replace(env: &impl Env, path: &Path, contents: Bytes) -> Result<(), StorageError> {
    let draft = path.with_added_extension("tmp");
    let dir = path.parent().expect("a stored file is inside a directory");
    patiently(env, async || env.write_whole_synced(&draft, contents.clone()).await).await.at(&draft)?;
    env.rename(&draft, path).await.at(path)?;
    patiently(env, async || env.sync_dir(dir).await).await.at(dir)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: Format = Format { magic: b"BOBTESTS", version: 1 };

    fn unseal(file: &[u8]) -> Result<u32, StorageError> {
        FORMAT.unseal(file, Path::new("f"), |_, body| u32::from_bytes(body))
    }

    #[test]
    fn any_flipped_bit_or_cut_is_refused() {
        let file = FORMAT.seal(|out| 7_u32.put(out));
        assert_eq!(unseal(&file).unwrap(), 7);
        for bit in 0..file.len() * 8 {
            let mut flipped = file.to_vec();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(unseal(&flipped).is_err());
            assert!(unseal(&file[..bit / 8]).is_err());
        }
    }

    #[test]
    fn a_newer_version_is_refused_by_name() {
        let file = Format { version: 2, ..FORMAT }.seal(|_| {});
        let error = unseal(&file).unwrap_err();
        assert!(error.to_string().starts_with("f has format version 2"), "{error}");
    }
}
