//! The admin listener: metrics and health over HTTP, on a thread of its own. It shows no records and changes nothing.

use std::convert::Infallible;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::future::join_all;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::listener;
use super::workers::{Order, Workers};
use crate::config::BrokerConfig;
use crate::metrics::{Sheet, families};
use crate::runtime;

const MAX_CONNECTIONS: usize = 16;
const MAX_HEADER_BYTES: usize = 16 << 10;
const HEADER_TIME: Duration = Duration::from_secs(5);
const CONNECTION_TIME: Duration = Duration::from_secs(60);
const SHARD_TIME: Duration = Duration::from_secs(8);
const DISK_TIME: Duration = Duration::from_secs(1);
const RETRY_ACCEPT: Duration = Duration::from_millis(100);

struct Admin {
    config: Arc<BrokerConfig>,
    workers: Workers,
    started: Duration,
    /// Each is held until its work has ended, even if nobody waits for that any more.
    probes: Arc<Semaphore>,
    scrapes: Arc<Semaphore>,
    disk_queries: Arc<Semaphore>,
}

pub fn bind(config: &BrokerConfig) -> Result<Option<TcpListener>> {
    let Some(address) = &config.admin_listener else { return Ok(None) };
    match listener::listen(&address.host, address.port, config) {
        Ok(socket) => {
            info!("the admin listener is on {}", socket.local_addr()?);
            Ok(Some(socket))
        }
        Err(error) if config.needs_admin_listener => {
            Err(error).context(format!("cannot listen on {address} (admin.listener)"))
        }
        Err(error) => {
            warn!("there are no metrics, since {address} cannot be listened on ({error}): set admin.listener");
            Ok(None)
        }
    }
}

pub fn start(socket: TcpListener, config: Arc<BrokerConfig>, workers: Workers) -> Result<()> {
    let executor = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let socket = executor.block_on(async { tokio::net::TcpListener::from_std(socket) })?;
    let [probes, scrapes, disk_queries] = [MAX_CONNECTIONS, 1, 1].map(|permits| Arc::new(Semaphore::new(permits)));
    let started = UNIX_EPOCH.elapsed().unwrap_or_default();
    let admin = Arc::new(Admin { config, workers, started, probes, scrapes, disk_queries });
    std::thread::Builder::new().name("admin".into()).spawn(move || executor.block_on(admin.accept_forever(socket)))?;
    Ok(())
}

impl Admin {
    async fn accept_forever(self: Arc<Self>, socket: tokio::net::TcpListener) {
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        loop {
            let permit = permits.clone().acquire_owned().await;
            let Ok((stream, _)) = socket.accept().await else {
                sleep(RETRY_ACCEPT).await;
                continue;
            };
            let admin = self.clone();
            tokio::spawn(async move {
                let service = hyper::service::service_fn(|request| admin.respond(request));
                let mut http = http1::Builder::new();
                http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIME).max_buf_size(MAX_HEADER_BYTES);
                // With so few connections, none may be kept between scrapes.
                _ = timeout(CONNECTION_TIME, http.keep_alive(false).serve_connection(TokioIo::new(stream), service))
                    .await;
                drop(permit);
            });
        }
    }

    async fn respond(self: &Arc<Self>, request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
        let silent = || Some("a shard does not answer".to_owned());
        let verdict = |problem: Option<String>| match problem {
            None => (StatusCode::OK, "ok\n".to_owned()),
            Some(problem) => (StatusCode::SERVICE_UNAVAILABLE, problem + "\n"),
        };
        let (status, text) = match request.uri().path() {
            _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
                (StatusCode::METHOD_NOT_ALLOWED, "only GET is served\n".to_owned())
            }
            "/metrics" => match within_bounds(&self.scrapes, self.clone().scrape()).await {
                Some(text) => (StatusCode::OK, text),
                None => verdict(silent()),
            },
            "/healthz" => {
                verdict(within_bounds(&self.probes, self.clone().probe()).await.map_or_else(silent, |_| None))
            }
            "/readyz" => verdict(within_bounds(&self.probes, self.clone().probe()).await.unwrap_or_else(silent)),
            _ => (StatusCode::NOT_FOUND, "there are /metrics, /healthz and /readyz\n".to_owned()),
        };
        let response =
            Response::builder().status(status).header(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8");
        Ok(response.body(text.into()).expect("the header is well formed"))
    }

    /// Every shard must answer. The first says why the node is not ready, if it is not.
    async fn probe(self: Arc<Self>) -> Option<Option<String>> {
        Some(self.ask_all(Order::Probe).await?.into_iter().flatten().next())
    }

    async fn ask_all<T>(&self, order: fn(oneshot::Sender<T>) -> Order) -> Option<Vec<T>> {
        let ask = |shard| {
            let (asker, answer) = oneshot::channel();
            self.workers.tell(shard, order(asker));
            answer
        };
        join_all((0..self.workers.count()).map(ask)).await.into_iter().map(Result::ok).collect()
    }

    async fn scrape(self: Arc<Self>) -> Option<String> {
        let mut sheet = Sheet::default();
        self.ask_all(Order::Scrape).await?.into_iter().for_each(|part| sheet.merge(part));
        sheet.set(&families::BUILD, [env!("CARGO_PKG_VERSION")], true);
        sheet.set(&families::START_TIME, [], self.started.as_secs());
        sheet.set(&families::MEMORY_BUDGET, [], self.config.memory_budget);
        resident_bytes().into_iter().for_each(|bytes| sheet.set(&families::RESIDENT_BYTES, [], bytes));
        sheet.set(&families::CONNECTIONS, [], self.workers.connections());
        sheet.set(&families::CONNECTIONS_REFUSED, [], self.workers.refused.load(Ordering::Relaxed));
        sheet.set(&families::DENIALS, [], crate::security::audit::denials());
        sheet.merge(self.disk_space().await.unwrap_or_default());
        Some(sheet.render())
    }

    /// A disk that hangs costs one thread, and only these series.
    async fn disk_space(&self) -> Option<Sheet> {
        let (permit, config) = (self.disk_queries.clone().try_acquire_owned().ok()?, self.config.clone());
        let query = tokio::task::spawn_blocking(move || {
            let (mut sheet, _permit) = (Sheet::default(), permit);
            for (dir, disk) in config.log_dirs.iter().filter_map(|dir| Some((dir, runtime::space_of(dir).ok()?))) {
                sheet.set(&families::LOG_DIR_SIZE, [&dir.to_string_lossy()], disk.bytes);
                sheet.set(&families::LOG_DIR_FREE, [&dir.to_string_lossy()], disk.free_bytes);
                if disk.inodes > 0 {
                    sheet.set(&families::LOG_DIR_INODES, [&dir.to_string_lossy()], disk.inodes);
                    sheet.set(&families::LOG_DIR_FREE_INODES, [&dir.to_string_lossy()], disk.free_inodes);
                }
            }
            sheet
        });
        timeout(DISK_TIME, query).await.ok()?.ok()
    }
}

/// The work keeps its permit past a timeout, so that orders cannot pile up before a shard that hangs.
async fn within_bounds<T: Send + 'static>(
    permits: &Arc<Semaphore>,
    work: impl Future<Output = Option<T>> + Send + 'static,
) -> Option<T> {
    let permitted = async {
        let permit = permits.clone().acquire_owned().await;
        tokio::spawn(async move { (work.await, drop(permit)).0 }).await.ok()?
    };
    timeout(SHARD_TIME, permitted).await.ok()?
}

fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.trim().strip_suffix(" kB")?;
    kib.parse::<u64>().ok().map(|kib| kib << 10)
}
