//! Who is calling: TLS, SASL, and the keys and users behind them. Nothing here touches a socket of the broker.

pub mod acl;
pub mod audit;
pub mod jaas;
mod node;
pub mod oauth;
pub mod sasl;
pub mod scram;
pub mod tls;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ring::rand::{SecureRandom, SystemRandom};

pub use self::node::{Authenticator, Dialer, Security};

/// For a store, a key set or a token. The system's whole bundle of authorities is a tenth of this.
const MAX_FILE_BYTES: u64 = 4 << 20;
const POISONED: &str = "no thread panics while it holds the lock";

fn read_file(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{} is larger than 4 MiB", path.display());
    Ok(bytes)
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the kernel gives random bytes");
    bytes
}

#[cfg(any(test, fuzzing))]
pub fn scope(settings: &[(&str, &str)]) -> crate::config::Scope {
    crate::config::Scope::of_client(settings.iter().copied()).unwrap()
}
