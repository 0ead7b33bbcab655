//! Key stores and trust stores, from files or from the settings themselves.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use p12_keystore::Pkcs12Archive;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use super::{parse_certificate, pem};
use crate::config::Scope;
use crate::security::read_file;

const JAVA_MAGICS: [[u8; 4]; 2] = [[0xfe, 0xed, 0xfe, 0xed], [0xce; 4]];

type Certificates = Vec<CertificateDer<'static>>;

enum Store {
    Pem(String),
    Pkcs12(Pkcs12Archive),
}

pub fn files(settings: &Scope) -> Vec<PathBuf> {
    ["ssl.keystore.location", "ssl.truststore.location"].iter().filter_map(|k| Some(settings.text(k)?.into())).collect()
}

/// This end's key and certificates, if the settings give any.
pub fn identity(settings: &Scope) -> Result<Option<CertifiedKey>> {
    let password = settings.text("ssl.key.password");
    let inline = (settings.text("ssl.keystore.key"), settings.text("ssl.keystore.certificate.chain"));
    match (settings.text("ssl.keystore.location"), inline) {
        (None, (None, None)) => Ok(None),
        (None, (Some(key), Some(chain))) => {
            let key = pem::private_key(key, password).context("ssl.keystore.key")?;
            certify(key, pem::certificates(chain).context("ssl.keystore.certificate.chain")?).map(Some)
        }
        (None, _) => bail!("ssl.keystore.key and ssl.keystore.certificate.chain need each other"),
        (Some(path), (None, None)) => {
            let store = Store::open("ssl.keystore", path, settings);
            let identity = store.and_then(|store| certify(store.key(password)?, store.certificates()?));
            identity.map(Some).with_context(|| format!("ssl.keystore.location {path}"))
        }
        (Some(_), _) => bail!("ssl.keystore.location and an inline key or chain exclude each other"),
    }
}

pub fn trusted(settings: &Scope) -> Result<Option<Certificates>> {
    match (settings.text("ssl.truststore.location"), settings.text("ssl.truststore.certificates")) {
        (None, None) => Ok(None),
        (None, Some(inline)) => pem::certificates(inline).map(Some).context("ssl.truststore.certificates"),
        (Some(path), None) => {
            let certificates = Store::open("ssl.truststore", path, settings).and_then(|store| store.certificates());
            certificates.map(Some).with_context(|| format!("ssl.truststore.location {path}"))
        }
        (Some(_), Some(_)) => bail!("ssl.truststore.location and ssl.truststore.certificates exclude each other"),
    }
}

pub fn trusted_or_system(settings: &Scope) -> Result<Certificates> {
    Ok(trusted(settings)?.unwrap_or_else(|| rustls_native_certs::load_native_certs().certs))
}

impl Store {
    /// The default type, JKS, goes by the file's content, as Java lets it for PKCS12.
    fn open(family: &str, path: &str, settings: &Scope) -> Result<Self> {
        let bytes = read_file(Path::new(path))?;
        if JAVA_MAGICS.iter().any(|magic| bytes.starts_with(magic)) {
            let converted = Path::new(path).with_extension("p12");
            bail!(
                "it is in Java's own JKS format; convert it with \
                 `keytool -importkeystore -srckeystore {path} -destkeystore {} -deststoretype PKCS12`",
                converted.display()
            );
        }
        let text = String::from_utf8_lossy(&bytes);
        let found = if text.contains(pem::BEGIN) { "PEM" } else { "PKCS12" };
        ensure!(found == "PEM" || bytes.starts_with(&[0x30]), "it is neither PEM nor PKCS12");
        let declared = settings.text(&format!("{family}.type")).unwrap_or("JKS");
        ensure!(declared == "JKS" || declared == found, "it looks like {found}, but {family}.type is {declared}");
        if found == "PEM" {
            return Ok(Self::Pem(text.into_owned()));
        }
        let password = settings.text(&format!("{family}.password")).unwrap_or_default();
        Pkcs12Archive::from_pkcs12(&bytes, password).map(Self::Pkcs12).map_err(|error| match error {
            p12_keystore::error::Error::MacError(_) => anyhow!("{family}.password does not open it"),
            other => anyhow!("it cannot be read as PKCS12 with {family}.password: {other}"),
        })
    }

    fn key(&self, password: Option<&str>) -> Result<PrivateKeyDer<'static>> {
        match self {
            Self::Pem(text) => pem::private_key(text, password),
            Self::Pkcs12(archive) => match &archive.keys[..] {
                [bag] => Ok(PrivateKeyDer::Pkcs8(bag.key.as_der().to_vec().into())),
                keys => bail!("it must hold one private key, and holds {}", keys.len()),
            },
        }
    }

    fn certificates(&self) -> Result<Certificates> {
        let certificates = match self {
            Self::Pem(text) => pem::certificates(text)?,
            Self::Pkcs12(archive) => archive.certs.iter().map(|bag| bag.cert.as_der().to_vec().into()).collect(),
        };
        ensure!(!certificates.is_empty(), "it holds no certificate");
        certificates.iter().try_for_each(|certificate| parse_certificate(certificate).map(drop))?;
        Ok(certificates)
    }
}

/// Picks the key's own certificate and then each issuer in turn, since a store may hold others, in any order.
fn certify(key: PrivateKeyDer<'static>, certificates: Certificates) -> Result<CertifiedKey> {
    let unusable = |_| anyhow!("the key must be RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519");
    let key = any_supported_type(&key).map_err(unusable)?;
    let public = key.public_key().context("the key has no public half")?;
    let mut rest = certificates.iter().map(|der| Ok((der, parse_certificate(der)?))).collect::<Result<Vec<_>>>()?;
    let mut next = rest.iter().position(|(_, certificate)| certificate.public_key().raw == public.as_ref());
    ensure!(next.is_some(), "no certificate belongs to the private key");
    let mut chain = Vec::new();
    while let Some((der, last)) = next.map(|index| rest.remove(index)) {
        chain.push(der.clone());
        let is_root = last.issuer().as_raw() == last.subject().as_raw();
        next = rest.iter().position(|(_, other)| !is_root && other.subject().as_raw() == last.issuer().as_raw());
    }
    Ok(CertifiedKey::new(chain, key))
}
