//! One connection's TLS, over any wire that reads and writes. The wire may block, or give `WouldBlock`.
//!
//! rustls reads 4 KiB at a time, so the wire is read into a buffer of the thread's and fed to it from there.

use std::cell::RefCell;
use std::io::{self, BufRead, ErrorKind, IoSlice, Read, Write};
use std::mem;

use bytes::{Buf, BufMut, Bytes};
use rustls::{CertificateError, Connection, Error};

/// The most that one system call carries, which still fits a core's cache.
const PIECE_LEN: usize = 256 << 10;
/// A record with its header and tag. Reading less would only take more calls.
const RECORD_LEN: usize = (16 << 10) + 32;
const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;

thread_local! {
    static RECEIVED: RefCell<Vec<u8>> = RefCell::new(vec![0; PIECE_LEN]);
}

/// Whether a connection's first bytes, which a Kafka peer would have filled with a size, start a TLS record.
pub fn looks_like_tls(start: [u8; 4]) -> bool {
    matches!(start, [ALERT | HANDSHAKE, 3, 0..=4, _])
}

pub struct Session {
    connection: Connection,
    /// Received, and not yet given to rustls: about a record at most.
    unread: Bytes,
    /// Bytes of the caller's that are encrypted, and not yet all sent.
    sealed: usize,
    has_heard: bool,
}

impl Session {
    pub(super) fn new(mut connection: Connection) -> Box<Self> {
        connection.set_buffer_limit(Some(PIECE_LEN));
        Box::new(Self { connection, unread: Bytes::new(), sealed: 0, has_heard: false })
    }

    pub(super) fn peer_certificate(&self) -> Option<&[u8]> {
        Some(self.connection.peer_certificates()?.first()?)
    }

    pub fn is_handshaking(&self) -> bool {
        self.connection.is_handshaking()
    }

    /// Receives a piece of the handshake, for `digest` to work on.
    pub fn listen(&mut self, wire: &mut impl Read) -> io::Result<()> {
        self.unread = RECEIVED.with_borrow_mut(|received| {
            wire.read(&mut received[..RECORD_LEN]).map(|len| Bytes::copy_from_slice(&received[..len]))
        })?;
        match (self.unread.first(), mem::replace(&mut self.has_heard, true)) {
            (None, _) => Err(io::Error::new(ErrorKind::UnexpectedEof, "the other end closed during the TLS handshake")),
            (Some(&(ALERT | HANDSHAKE)), _) | (_, true) => Ok(()),
            _ => {
                Err(io::Error::new(ErrorKind::InvalidData, "the other end does not speak TLS; check security.protocol"))
            }
        }
    }

    /// Signs and verifies: not for a reactor. After an error, `flush` tells the peer why.
    pub fn digest(&mut self) -> io::Result<()> {
        while self.is_handshaking() && !self.unread.is_empty() {
            let taken = feed(&mut self.connection, &self.unread)?;
            if taken == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            self.unread.advance(taken);
        }
        self.release_if_read();
        Ok(())
    }

    /// Gives 0 once the peer has closed. Whether it said so first does not matter, since frames have lengths.
    pub fn read(&mut self, wire: &mut impl Read, out: &mut impl BufMut) -> io::Result<usize> {
        let mut unread = &self.unread[..];
        let mut opened = open(&mut self.connection, &mut unread, out)?;
        self.unread.advance(self.unread.len() - unread.len());
        self.release_if_read();
        loop {
            if let Some(len) = opened {
                return Ok(len);
            }
            opened = RECEIVED.with_borrow_mut(|received| {
                let len =
                    wire.read(&mut received[..out.remaining_mut().clamp(RECORD_LEN, PIECE_LEN)]).inspect_err(|_| {
                        // Being asked to read with nothing pending is what makes rustls shrink its buffer.
                        _ = self.connection.read_tls(&mut NoInput);
                    })?;
                let mut unread = &received[..len];
                let opened = if len == 0 { Some(0) } else { open(&mut self.connection, &mut unread, out)? };
                self.unread = Bytes::copy_from_slice(unread);
                io::Result::Ok(opened)
            })?;
        }
    }

    /// Counts bytes only once they are on the wire, so that a caller with nothing left has nothing to flush. After
    /// `WouldBlock`, the next call must therefore start with the same bytes.
    pub fn write(&mut self, wire: &mut impl Write, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        if self.sealed == 0 {
            self.flush(wire)?;
            self.sealed = self.connection.writer().write_vectored(slices)?;
        }
        self.flush(wire)?;
        match mem::take(&mut self.sealed) {
            0 if slices.iter().any(|slice| !slice.is_empty()) => Err(ErrorKind::WriteZero.into()),
            sent => Ok(sent),
        }
    }

    pub fn flush(&mut self, wire: &mut impl Write) -> io::Result<()> {
        while self.connection.wants_write() {
            if self.connection.write_tls(wire)? == 0 {
                return Err(ErrorKind::WriteZero.into());
            }
        }
        Ok(())
    }

    /// Says that nothing follows, or why the session failed.
    pub fn close(&mut self, wire: &mut impl Write) -> io::Result<()> {
        self.connection.send_close_notify();
        self.flush(wire)
    }

    fn release_if_read(&mut self) {
        if self.unread.is_empty() {
            self.unread = Bytes::new();
        }
    }
}

/// Decrypts until `out` is full or `unread` is used up. `None` if there is nothing to tell yet.
fn open(connection: &mut Connection, unread: &mut &[u8], out: &mut impl BufMut) -> io::Result<Option<usize>> {
    let mut filled = 0;
    loop {
        let mut reader = connection.reader();
        match reader.fill_buf() {
            Ok([]) => return Ok(Some(filled)),
            Ok(plaintext) => {
                let len = plaintext.len().min(out.remaining_mut());
                out.put_slice(&plaintext[..len]);
                reader.consume(len);
                filled += len;
            }
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            Err(_) if unread.is_empty() => return Ok((filled > 0).then_some(filled)),
            Err(_) => unread.advance(feed(connection, unread)?),
        }
        if !out.has_remaining_mut() {
            return Ok(Some(filled));
        }
    }
}

fn feed(connection: &mut Connection, mut unread: &[u8]) -> io::Result<usize> {
    let taken = connection.read_tls(&mut unread)?;
    connection.process_new_packets().map_err(|error| {
        let cause = match error {
            Error::InvalidCertificate(CertificateError::Other(why)) => format!("invalid peer certificate: {why}"),
            other => other.to_string(),
        };
        io::Error::new(ErrorKind::InvalidData, cause)
    })?;
    Ok(taken)
}

struct NoInput;

impl Read for NoInput {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(ErrorKind::WouldBlock.into())
    }
}
