//! The settings of this node, as the rest of the broker reads them.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::authorizer::AuthorizerConfig;
use super::cluster::{self, ClusterConfig, Roles};
use super::cordon::CORDONED;
use super::dynamic::{Layers, LiveConfig, PER_ADDRESS, parse_per_address};
use super::group::GroupConfig;
use super::listeners::{Listener, Listeners, parse_address};
use super::machine::Machine;
use super::report::{Report, quote};
use super::resources;
use super::security::SecurityConfig;
use super::transaction::TransactionConfig;
use super::values::{Source, Values};
use super::voters::Address;
use crate::types::{Id, NodeId};

#[derive(Clone, Debug)]
pub struct BrokerConfig {
    pub node_id: NodeId,
    pub cluster_id: Option<String>,
    pub rack: Option<String>,
    pub cluster: ClusterConfig,
    /// Those for clients and other brokers: none on a node that is only a controller.
    pub listeners: Vec<Listener>,
    /// One for each of `listeners`. An empty host stands for the host name, and port 0 for the bound port.
    pub advertised: Vec<Listener>,
    pub security: SecurityConfig,
    pub log_dirs: Vec<PathBuf>,
    pub lost_log_dirs: Vec<Id>,
    pub stall_timeout: Duration,
    /// Those that start-up has taken out of `log_dirs`, each with the reason.
    pub failed_log_dirs: Vec<(PathBuf, String)>,
    pub metadata_log_dir: PathBuf,
    /// The CPU of each shard.
    pub shard_cpus: Vec<usize>,
    /// Bytes, for all shards together.
    pub memory_budget: usize,
    pub min_cache_bytes: Option<usize>,
    /// As in the file, unless this comes from `with_dynamic`.
    pub live: LiveConfig,
    pub auto_create_topics: bool,
    pub delete_topic_enable: bool,
    pub num_partitions: i32,
    pub default_replication_factor: i16,
    pub socket_request_max_bytes: usize,
    pub socket_listen_backlog: i32,
    /// `None` leaves the size to the kernel.
    pub socket_send_buffer_bytes: Option<usize>,
    pub socket_receive_buffer_bytes: Option<usize>,
    pub zero_copy: bool,
    pub busy_poll: Duration,
    pub connections_max_idle: Option<Duration>,
    pub fetch_max_bytes: usize,
    pub fetch_session_slots: usize,
    pub max_request_partition_size_limit: usize,
    pub quota_window: Duration,
    pub quota_windows: u32,
    pub admin_listener: Option<Address>,
    /// Whether the operator named it. The default may be taken by another node on this machine.
    pub needs_admin_listener: bool,
    pub logs_json: bool,
    /// Without one, everyone may do everything.
    pub authorizer: Option<AuthorizerConfig>,
    pub groups: Arc<GroupConfig>,
    pub transactions: Arc<TransactionConfig>,
    pub(super) values: Values,
    pub(super) stored_layers: Layers,
}

impl BrokerConfig {
    pub fn shard_memory(&self) -> usize {
        self.memory_budget / self.shard_cpus.len()
    }

    pub fn sources(&self) -> &[Source] {
        &self.values.sources
    }

    /// The result is fit for use only if no error was reported.
    pub(super) fn new(mut values: Values, machine: &Machine, report: &mut Report) -> Self {
        let node_id = cluster::node_id(&mut values, report);
        let roles = Roles::resolve(&values, report);
        let listeners = Listeners::resolve(&values, roles, report);
        let cluster = ClusterConfig::new(&values, node_id, roles.zip(listeners.as_ref()), machine, report);
        let security = listeners.as_ref().map(|all| SecurityConfig::new(&values.security, all, &cluster, report));
        let Listeners { broker: listeners, advertised, .. } = listeners.unwrap_or_default();
        let shard_cpus = resources::shard_cpus(&mut values, machine, report);
        let memory_budget = resources::memory_budget(&mut values, shard_cpus.len(), machine, report);
        let log_dirs = log_dirs(&values, report);
        let metadata_log_dir = values.optional("metadata.log.dir").or(log_dirs.first().cloned()).unwrap_or_default();

        let max_idle_ms = values.optional("connections.max.idle.ms").filter(|&ms| ms > 0);
        let config = Self {
            node_id,
            cluster_id: values.optional("cluster.id"),
            rack: values.optional("broker.rack"),
            cluster,
            listeners,
            advertised,
            security: security.unwrap_or_default(),
            log_dirs,
            stall_timeout: Duration::from_millis(values.get("log.dir.stall.timeout.ms")),
            lost_log_dirs: lost_log_dirs(&values, report),
            failed_log_dirs: Vec::new(),
            metadata_log_dir,
            shard_cpus,
            memory_budget,
            min_cache_bytes: values.optional("log.cache.min.bytes"),
            live: LiveConfig::new(&values),
            auto_create_topics: values.get("auto.create.topics.enable"),
            delete_topic_enable: values.get("delete.topic.enable"),
            num_partitions: values.get("num.partitions"),
            default_replication_factor: values.get("default.replication.factor"),
            socket_request_max_bytes: values.get("socket.request.max.bytes"),
            socket_listen_backlog: values.get("socket.listen.backlog.size"),
            socket_send_buffer_bytes: values.optional("socket.send.buffer.bytes"),
            socket_receive_buffer_bytes: values.optional("socket.receive.buffer.bytes"),
            zero_copy: values.get("socket.zero.copy.enable"),
            busy_poll: Duration::from_micros(values.get("shard.busy.poll.us")),
            connections_max_idle: max_idle_ms.map(Duration::from_millis),
            fetch_max_bytes: values.get("fetch.max.bytes"),
            fetch_session_slots: values.get("max.incremental.fetch.session.cache.slots"),
            max_request_partition_size_limit: values.get("max.request.partition.size.limit"),
            quota_window: Duration::from_secs(values.get("quota.window.size.seconds")),
            quota_windows: values.get("quota.window.num"),
            admin_listener: admin_listener(&values, report),
            needs_admin_listener: values.given("admin.listener").is_some(),
            logs_json: values.text("logging.format") == Some("json"),
            authorizer: AuthorizerConfig::new(&values, report),
            groups: Arc::new(GroupConfig::new(&values, report)),
            transactions: Arc::new(TransactionConfig::new(&values)),
            values,
            stored_layers: Layers::default(),
        };
        config.check_together(report);
        config
    }

    fn check_together(&self, report: &mut Report) {
        let values = &self.values;
        let is_word = |id: &str| id.len() <= 255 && id.bytes().all(|byte| byte.is_ascii_graphic());
        if !self.cluster_id.as_deref().is_none_or(is_word) {
            values.object("cluster.id", "must be at most 255 ASCII characters, without spaces", report);
        }
        if let Some(most) = self.compaction_lag_exceeds(&BTreeMap::new()) {
            let why = format!("must not be above log.cleaner.max.compaction.lag.ms, {most}");
            values.object("log.cleaner.min.compaction.lag.ms", why, report);
        }
        values.accept(PER_ADDRESS, parse_per_address(values.text(PER_ADDRESS).unwrap_or_default()), report);
        values.accept(CORDONED, self.check_cordon(values.text(CORDONED).unwrap_or_default()), report);
        if self.default_replication_factor > 1 && self.cluster.is_closed() {
            let message =
                "default.replication.factor is above 1, so a single node cannot create topics that rely on it";
            report.warn(values.origin("default.replication.factor"), message.into());
        }
    }
}

fn admin_listener(values: &Values, report: &mut Report) -> Option<Address> {
    let address = parse_address(values.text("admin.listener")?).map(Address::from);
    values.accept("admin.listener", address.ok_or("must be host:port, or empty for none"), report)
}

fn lost_log_dirs(values: &Values, report: &mut Report) -> Vec<Id> {
    let ids: Result<_, _> = values.list("log.dirs.lost").into_iter().map(str::parse).collect();
    let ids = ids.map_err(|why| format!("{why}, as start-up prints it"));
    values.accept("log.dirs.lost", ids, report).unwrap_or_default()
}

fn log_dirs(values: &Values, report: &mut Report) -> Vec<PathBuf> {
    // An empty log.dirs is more likely a template left unfilled than a wish for the default.
    let key = if values.given("log.dirs").is_some() { "log.dirs" } else { "log.dir" };
    if key == "log.dirs" && values.given("log.dir").is_some() {
        report.warn(values.origin("log.dir"), "log.dir has no effect, since log.dirs is set".into());
    }
    let dirs = values.list(key);
    if dirs.is_empty() {
        values.object(key, "must name a directory", report);
    }
    let steps = |dir| Path::new(dir).components().filter(|&step| step != Component::CurDir);
    for (index, &dir) in dirs.iter().enumerate() {
        if dir.contains(char::is_control) {
            values.object(key, r"a path must not hold control characters; write \\ for a backslash", report);
        } else if dirs[..index].iter().any(|&earlier| steps(earlier).eq(steps(dir))) {
            values.object(key, format!("names {} twice", quote(dir)), report);
        }
    }
    dirs.into_iter().map(PathBuf::from).collect()
}
