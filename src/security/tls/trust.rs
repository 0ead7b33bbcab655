//! Whether to believe a peer's certificate. rustls decides, except where Java takes what the web's rules do not:
//! a certificate that is itself in the trust store, one of X.509 version 1, and a host named only by the CN.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError};
use rustls::{RootCertStore, SignatureScheme};
use x509_parser::oid_registry::{OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA};
use x509_parser::prelude::{GeneralName, X509Certificate, X509Version};

use super::{names, parse_certificate};

const OLD_FORMAT: &str = "it is of X.509 version 1, and no authority in the trust store signed it directly by SHA-2; \
                          issue it again with an extension, such as subjectAltName";

#[derive(Debug)]
pub struct Trust {
    certificates: Vec<CertificateDer<'static>>,
    authorities: Arc<RootCertStore>,
    /// `None` if there are no authorities.
    clients: Option<Arc<dyn ClientCertVerifier>>,
    /// Java shows only a certificate whose issuer the server names.
    hints: Vec<DistinguishedName>,
    algorithms: WebPkiSupportedAlgorithms,
    /// Of a client, that it shows a certificate. Of a server, that its certificate names the host.
    is_strict: bool,
}

impl Trust {
    pub fn new(certificates: Vec<CertificateDer<'static>>, provider: &Arc<CryptoProvider>, is_strict: bool) -> Self {
        let (mut authorities, mut hints) = (RootCertStore::empty(), Vec::new());
        for (der, parsed) in certificates.iter().filter_map(|der| Some((der, parse_certificate(der).ok()?))) {
            let is_authority = may_sign(&parsed) && authorities.add(der.clone()).is_ok();
            hints.push(if is_authority { parsed.subject() } else { parsed.issuer() }.as_raw().to_vec().into());
        }
        let authorities = Arc::new(authorities);
        let clients = WebPkiClientVerifier::builder_with_provider(authorities.clone(), provider.clone()).build().ok();
        let algorithms = provider.signature_verification_algorithms;
        Self { certificates, authorities, clients, hints, algorithms, is_strict }
    }

    /// `by_chain` is asked about every certificate but the two kinds that it would refuse out of hand.
    fn verify(&self, der: &[u8], now: UnixTime, by_chain: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
        let certificate = parse(der)?;
        if !self.certificates.iter().any(|trusted| **trusted == *der) {
            if certificate.is_ca() {
                return Err(refusal("it is an authority's own, and is not in the trust store"));
            }
            if certificate.version() != X509Version::V1 {
                return by_chain();
            }
            if !self.has_signed(&certificate) {
                return Err(refusal(OLD_FORMAT));
            }
        }
        match (certificate.validity(), now.as_secs().cast_signed()) {
            (valid, now) if now < valid.not_before.timestamp() => Err(CertificateError::NotValidYet.into()),
            (valid, now) if now > valid.not_after.timestamp() => Err(CertificateError::Expired.into()),
            _ => Ok(()),
        }
    }

    fn has_signed(&self, certificate: &X509Certificate<'_>) -> bool {
        let is_weak = [OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA].contains(&certificate.signature_algorithm.algorithm);
        let is_signer = |authority: X509Certificate<'_>| {
            authority.subject().as_raw() == certificate.issuer().as_raw()
                && may_sign(&authority)
                && matches!(authority.name_constraints(), Ok(None))
                && certificate.verify_signature(Some(authority.public_key())).is_ok()
        };
        !is_weak && self.certificates.iter().filter_map(|der| parse(der).ok()).any(is_signer)
    }

    fn verify_tls12(&self, message: &[u8], der: &CertificateDer<'_>, signed: &DigitallySignedStruct) -> Signature {
        let certificate = parse(der)?;
        if certificate.version() != X509Version::V1 {
            return crypto::verify_tls12_signature(message, der, signed, &self.algorithms);
        }
        let key = &certificate.public_key().subject_public_key.data;
        let of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = of_scheme.flat_map(|(_, algorithms)| *algorithms);
        let is_valid = algorithms.any(|algorithm| algorithm.verify_signature(key, message, signed.signature()).is_ok());
        is_valid.then(HandshakeSignatureValid::assertion).ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13(&self, message: &[u8], der: &CertificateDer<'_>, signed: &DigitallySignedStruct) -> Signature {
        let certificate = parse(der)?;
        let key = certificate.public_key().raw.into();
        crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }
}

type Signature = Result<HandshakeSignatureValid, Error>;

fn refusal(why: &'static str) -> Error {
    CertificateError::Other(OtherError(Box::<dyn std::error::Error + Send + Sync>::from(why).into())).into()
}

fn parse(der: &[u8]) -> Result<X509Certificate<'_>, Error> {
    parse_certificate(der).map_err(|_| CertificateError::BadEncoding.into())
}

/// A peer whose own certificate is in the trust store must not be able to issue others.
fn may_sign(certificate: &X509Certificate<'_>) -> bool {
    let is_old_root =
        certificate.version() == X509Version::V1 && certificate.subject().as_raw() == certificate.issuer().as_raw();
    certificate.is_ca() || is_old_root
}

fn verify_host(der: &CertificateDer<'_>, host: &ServerName<'_>) -> Result<(), Error> {
    let certificate = parse(der)?;
    let alternatives = certificate.subject_alternative_name().map_err(|_| CertificateError::BadEncoding)?;
    let has_dns_names = alternatives
        .is_some_and(|all| all.value.general_names.iter().any(|name| matches!(name, GeneralName::DNSName(_))));
    match host {
        ServerName::DnsName(host) if !has_dns_names && names::is_common_name(certificate.subject(), host.as_ref()) => {
            Ok(())
        }
        _ if certificate.version() == X509Version::V1 => Err(CertificateError::NotValidForName.into()),
        _ => verify_server_name(&ParsedCertificate::try_from(der)?, host),
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify(der, now, || {
            let (parsed, algorithms) = (ParsedCertificate::try_from(der)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.authorities, intermediates, now, algorithms)
        })?;
        if self.is_strict {
            verify_host(der, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, text: &[u8], der: &CertificateDer<'_>, by: &DigitallySignedStruct) -> Signature {
        self.verify_tls12(text, der, by)
    }

    fn verify_tls13_signature(&self, text: &[u8], der: &CertificateDer<'_>, by: &DigitallySignedStruct) -> Signature {
        self.verify_tls13(text, der, by)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl ClientCertVerifier for Trust {
    fn client_auth_mandatory(&self) -> bool {
        self.is_strict
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.hints
    }

    fn verify_client_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify(der, now, || {
            let clients = self.clients.as_ref().ok_or(CertificateError::UnknownIssuer)?;
            clients.verify_client_cert(der, intermediates, now).map(drop)
        })?;
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, text: &[u8], der: &CertificateDer<'_>, by: &DigitallySignedStruct) -> Signature {
        self.verify_tls12(text, der, by)
    }

    fn verify_tls13_signature(&self, text: &[u8], der: &CertificateDer<'_>, by: &DigitallySignedStruct) -> Signature {
        self.verify_tls13(text, der, by)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
