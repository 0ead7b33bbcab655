//! A URL that gives keys or tokens. Reading one blocks.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use ureq::http::{Response, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::config::Scope;
use crate::security::jaas::Jaas;
use crate::security::{MAX_FILE_BYTES, read_file, tls};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub enum Source {
    File(PathBuf),
    Web(Agent, Uri),
}

impl Source {
    /// As in Kafka, the JAAS options `ssl.truststore.*` say whom to trust for https.
    pub fn load(key: &str, settings: &Scope, jaas: &Jaas) -> Result<Self> {
        let url =
            settings.text(key).with_context(|| format!("{key} must be set; unsigned tokens are not supported"))?;
        if let Some(path) = url.strip_prefix("file:") {
            return Ok(Self::File(path.strip_prefix("//").unwrap_or(path).into()));
        }
        let url = url.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        let url = url.with_context(|| format!("{key} must be a file, http or https URL"))?;
        // DescribeConfigs shows the URL.
        ensure!(url.authority().is_some_and(|it| !it.as_str().contains('@')), "{key} must not hold a user or password");
        let mut roots = Vec::new();
        if url.scheme_str() == Some("https") {
            let options = jaas.options.iter().map(|(name, value)| (name.as_str(), value.as_str()));
            let trusted = tls::trusted_or_system(&Scope::of_client(options).map_err(|why| anyhow!(why))?)?;
            roots.extend(trusted.iter().map(|certificate| Certificate::from_der(certificate).to_owned()));
        }
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(tls::provider().into())
            .root_certs(RootCerts::new_with_certs(&roots));
        let [connect, read] = ["sasl.login.connect.timeout.ms", "sasl.login.read.timeout.ms"]
            .map(|key| settings.millis(key).unwrap_or(DEFAULT_TIMEOUT));
        // Only the host that the operator named is trusted with secrets, or to say which keys are good.
        let agent = Agent::config_builder().tls_config(tls.build()).proxy(None).max_redirects(0);
        Ok(Self::Web(agent.timeout_connect(Some(connect)).timeout_global(Some(connect + read)).build().into(), url))
    }

    pub fn read(&self) -> Result<Vec<u8>> {
        match self {
            Self::File(path) => read_file(path),
            Self::Web(agent, url) => body_of(agent.get(url).header("Accept", "application/json").call()?),
        }
    }
}

pub fn body_of(mut response: Response<Body>) -> Result<Vec<u8>> {
    ensure!(response.status().is_success(), "the answer has status {}", response.status());
    Ok(response.body_mut().with_config().limit(MAX_FILE_BYTES).read_to_vec()?)
}
