//! PEM as Java reads it: line breaks mean nothing, since a properties file drops them. No error quotes the text.

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

pub const BEGIN: &str = "-----BEGIN ";
const CONVERT: &str = "convert it with `openssl pkcs8 -topk8 -v2 aes-256-cbc`";

pub fn certificates(text: &str) -> Result<Vec<CertificateDer<'static>>> {
    let bodies = sections(text).filter(|&(label, _)| label == "CERTIFICATE");
    let certificates: Vec<_> = bodies.map(|(_, body)| Ok(decode(body)?.into())).collect::<Result<_>>()?;
    ensure!(!certificates.is_empty(), "it holds no certificate in PEM");
    Ok(certificates)
}

pub fn private_key(text: &str, password: Option<&str>) -> Result<PrivateKeyDer<'static>> {
    let key = sections(text).find(|(label, _)| label.ends_with("PRIVATE KEY"));
    let (label, body) = key.context("it holds no private key in PEM")?;
    ensure!(!body.contains("Proc-Type:"), "the key has OpenSSL's traditional encryption; {CONVERT}");
    let der = decode(body)?;
    Ok(match label {
        "PRIVATE KEY" => PrivateKeyDer::Pkcs8(der.into()),
        "RSA PRIVATE KEY" => PrivateKeyDer::Pkcs1(der.into()),
        "EC PRIVATE KEY" => PrivateKeyDer::Sec1(der.into()),
        "ENCRYPTED PRIVATE KEY" => {
            let password = password.context("the key is encrypted, and ssl.key.password is not set")?;
            let sealed = EncryptedPrivateKeyInfoRef::try_from(&der[..]).ok();
            let sealed = sealed.filter(|sealed| sealed.encryption_algorithm.pbes2().is_some());
            let sealed = sealed.with_context(|| format!("the key is not encrypted by PBES2; {CONVERT}"))?;
            let opened = sealed.decrypt(password).map_err(|_| anyhow!("ssl.key.password does not open the key"))?;
            PrivateKeyDer::Pkcs8(opened.as_bytes().to_vec().into())
        }
        _ => bail!("the key must be one of RSA, ECDSA or Ed25519"),
    })
}

/// Each section's label, and all that follows it up to the next section.
fn sections(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split(BEGIN).skip(1).filter_map(|section| section.split_once("-----"))
}

fn decode(body: &str) -> Result<Vec<u8>> {
    let (base64, _) = body.split_once("-----END ").context("a PEM section has no end")?;
    BASE64_STANDARD.decode(base64.replace(char::is_whitespace, "")).map_err(|_| anyhow!("a PEM section is damaged"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sections_are_found_with_or_without_line_breaks_and_a_cut_one_is_an_error() {
        let section = |body| format!("-----BEGIN CERTIFICATE-----{body}-----END CERTIFICATE-----");
        let text = format!("Bag Attributes\n{}\n{}", section("\r\nAQ\r\nID\r\n"), section(" BA UG "));
        assert_eq!(certificates(&text).unwrap(), [vec![1, 2, 3].into(), vec![4, 5, 6].into()]);
        assert!(certificates(&text[..text.len() - 30]).is_err());
        assert!(private_key(&text, None).is_err());
    }
}
