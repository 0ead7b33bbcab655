//! Walks the batches of a segment file with ordinary reads, so that it works on a copy on any file system.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use crate::protocol::batch::{HEADER_LEN, Header};

pub enum Found {
    /// Not yet checked.
    Batch(Header, Vec<u8>),
    /// Nothing can be found past this.
    Garbage(&'static str),
}

pub struct Segment {
    file: BufReader<File>,
    position: u64,
    len: u64,
}

impl Segment {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        Ok(Self { len: file.metadata()?.len(), file: BufReader::with_capacity(1 << 20, file), position: 0 })
    }

    /// What comes next, with its position.
    pub fn read(&mut self) -> io::Result<Option<(u64, Found)>> {
        let (position, left) = (self.position, self.len - self.position);
        self.position = self.len;
        let mut bytes = vec![0; left.min(HEADER_LEN as u64) as usize];
        self.file.read_exact(&mut bytes)?;
        let found = match Header::parse(&bytes) {
            Some(header) if header.len as u64 <= left => {
                bytes.resize(header.len, 0);
                self.file.read_exact(&mut bytes[HEADER_LEN..])?;
                self.position = position + header.len as u64;
                Found::Batch(header, bytes)
            }
            Some(_) => Found::Garbage("the file ends inside the batch"),
            // A running broker reserves space ahead of its writes.
            None if left == 0 || (is_zeros(&bytes) && self.ends_in_zeros()?) => return Ok(None),
            None => Found::Garbage("no batch starts there"),
        };
        Ok(Some((position, found)))
    }

    fn ends_in_zeros(&mut self) -> io::Result<bool> {
        loop {
            let bytes = self.file.fill_buf()?;
            if bytes.is_empty() || !is_zeros(bytes) {
                return Ok(bytes.is_empty());
            }
            let len = bytes.len();
            self.file.consume(len);
        }
    }
}

fn is_zeros(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}
