//! A URL that gives keys or tokens. Reading one blocks.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use hyper::http::request::Builder;
use hyper::{Request, Uri};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustls::{ClientConfig, RootCertStore};

use crate::config::Scope;
use crate::security::jaas::Jaas;
use crate::security::{MAX_FILE_BYTES, read_file, tls};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub enum Source {
    File(PathBuf),
    Web(Box<Endpoint>),
}

/// Only the host that the operator named is trusted with secrets, or to say which keys are good. So no proxy is used,
/// and no redirect is followed.
pub struct Endpoint {
    url: Uri,
    connector: HttpsConnector<HttpConnector>,
    timeout: Duration,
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
        let mut roots = RootCertStore::empty();
        if url.scheme_str() == Some("https") {
            let options = jaas.options.iter().map(|(name, value)| (name.as_str(), value.as_str()));
            let trusted = tls::trusted_or_system(&Scope::of_client(options).map_err(|why| anyhow!(why))?)?;
            roots.add_parsable_certificates(trusted);
        }
        let tls = ClientConfig::builder_with_provider(tls::provider().into()).with_safe_default_protocol_versions()?;
        let [connect, read] = ["sasl.login.connect.timeout.ms", "sasl.login.read.timeout.ms"]
            .map(|key| settings.millis(key).unwrap_or(DEFAULT_TIMEOUT));
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_connect_timeout(Some(connect));
        let connector = (tcp, tls.with_root_certificates(roots).with_no_client_auth()).into();
        Ok(Self::Web(Box::new(Endpoint { url, connector, timeout: connect + read })))
    }

    pub fn read(&self) -> Result<Vec<u8>> {
        match self {
            Self::File(path) => read_file(path),
            Self::Web(endpoint) => endpoint.send(Request::get(&endpoint.url), String::new()),
        }
    }
}

impl Endpoint {
    pub fn post_form(&self, authorization: &str, form: String) -> Result<Vec<u8>> {
        let request = Request::post(&self.url).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        self.send(request.header(AUTHORIZATION, authorization), form)
    }

    fn send(&self, request: Builder, body: String) -> Result<Vec<u8>> {
        let request = request.header(ACCEPT, "application/json").header(USER_AGENT, "bobbin");
        let exchange = async {
            let client = Client::builder(TokioExecutor::new()).build(self.connector.clone());
            let response = client.request(request.body(Full::<Bytes>::from(body))?).await?;
            ensure!(response.status().is_success(), "the answer has status {}", response.status());
            let body = Limited::new(response.into_body(), MAX_FILE_BYTES as usize).collect().await;
            Ok(body.map_err(anyhow::Error::from_boxed)?.to_bytes().to_vec())
        };
        let executor = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = executor.block_on(async { tokio::time::timeout(self.timeout, exchange).await });
        // A look-up of the name may hang, and must not be waited for.
        executor.shutdown_background();
        outcome.context("no answer in time")?
    }
}
