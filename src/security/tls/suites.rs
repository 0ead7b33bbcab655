//! The protocol versions and cipher suites that the settings allow.

use std::sync::Arc;

use anyhow::{Result, ensure};
use rustls::crypto::{CryptoProvider, ring};
use rustls::version::{TLS12, TLS13};
use rustls::{SupportedCipherSuite, SupportedProtocolVersion};

use crate::config::Scope;

pub type Versions = Vec<&'static SupportedProtocolVersion>;

#[allow(deprecated, reason = "rustls discourages ring only for its lack of post-quantum key exchange")]
pub fn provider() -> CryptoProvider {
    ring::default_provider()
}

/// Names that rustls lacks, all of them weaker, are passed over as long as one is left.
pub fn choose(settings: &Scope, is_client: bool) -> Result<(Arc<CryptoProvider>, Versions)> {
    let enabled = settings.list("ssl.enabled.protocols");
    let is_capped = is_client && settings.text("ssl.protocol") == Some("TLSv1.2");
    let mut versions = Versions::new();
    for (name, version) in [("TLSv1.3", &TLS13), ("TLSv1.2", &TLS12)].into_iter().skip(usize::from(is_capped)) {
        versions.extend((enabled.is_empty() || enabled.contains(&name)).then_some(version));
    }
    ensure!(!versions.is_empty(), "ssl.enabled.protocols must hold TLSv1.2 or TLSv1.3, no newer than ssl.protocol");

    let mut provider = provider();
    provider.cipher_suites.retain(|suite| versions.contains(&suite.version()));
    // AES-128 takes fewer rounds than AES-256, and every byte passes through it.
    provider.cipher_suites.sort_by_key(|suite| !iana_name(suite).contains("AES_128"));
    let (known, wanted) = (provider.cipher_suites.clone(), settings.list("ssl.cipher.suites"));
    if !wanted.is_empty() {
        let find = |name: &&str| known.iter().find(|suite| iana_name(suite) == *name).copied();
        provider.cipher_suites = wanted.iter().filter_map(find).collect();
        let names = || known.iter().map(iana_name).collect::<Vec<_>>().join(", ");
        ensure!(!provider.cipher_suites.is_empty(), "ssl.cipher.suites must hold one of {}", names());
    }
    versions.retain(|&version| provider.cipher_suites.iter().any(|suite| suite.version() == version));
    Ok((Arc::new(provider), versions))
}

fn iana_name(suite: &SupportedCipherSuite) -> String {
    suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::security::scope;

    #[test]
    fn only_versions_with_a_chosen_suite_are_offered() {
        let settings = scope(&[("ssl.cipher.suites", "TLS_RSA_WITH_RC4_128_MD5,TLS_AES_256_GCM_SHA384")]);
        let (provider, versions) = choose(&settings, false).unwrap();
        assert_eq!(provider.cipher_suites.iter().map(iana_name).collect::<Vec<_>>(), ["TLS_AES_256_GCM_SHA384"]);
        assert_eq!(versions, [&TLS13]);
        assert_eq!(choose(&scope(&[("ssl.protocol", "TLSv1.2")]), true).unwrap().1, [&TLS12]);
        assert!(choose(&scope(&[("ssl.enabled.protocols", "TLSv1.1")]), false).is_err());
        assert!(choose(&scope(&[("ssl.cipher.suites", "TLS_RSA_WITH_RC4_128_MD5")]), false).is_err());
    }
}
