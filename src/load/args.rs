//! The flags of `bobbin bench`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum, value_parser};

use crate::client::{Access, Blocking, Cluster};
use crate::config::Compression;
use crate::config::units::{codec, duration, key_value, positive_duration, positive_size, size};

/// Keeps the prebuilt batches, of which there are several, within a modest amount of memory.
const MAX_BATCH_BYTES: u64 = 16 << 20;
/// Linux gives out none higher, and one far higher would wrap round to the CPU clock of another process.
const MAX_PID: i64 = 1 << 22;
/// Their numbers fit the digits of a group's name.
const MAX_GROUPS: i64 = 1_000_000;
/// Leaves room to count up from it.
const MAX_OFFSET: i64 = 1 << 62;
/// A bare program has two threads for each connection, and its unanswered requests must fit a socket's buffer.
const MAX_BARE: i64 = 256;
const DEFAULT_BOOTSTRAP: &str = "localhost:9092";
const DEFAULT_TOPIC: &str = "bobbin-bench";

#[derive(Args)]
pub struct Brokers {
    /// Brokers to ask for leaders and coordinators.
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', default_value = DEFAULT_BOOTSTRAP)]
    bootstrap: Vec<String>,
    /// A Kafka client's properties file, for its TLS and SASL settings.
    #[arg(long, value_name = "FILE")]
    pub command_config: Option<PathBuf>,
    /// What that file says.
    #[arg(skip)]
    pub access: Access,
}

impl Brokers {
    pub fn cluster(&self, timeout: Duration) -> Cluster {
        Cluster::new(Blocking { access: self.access.clone(), timeout }, self.bootstrap.clone())
    }
}

#[derive(Args)]
pub struct Common {
    #[command(flatten)]
    pub brokers: Brokers,
    /// Created if it is missing, unless only reading.
    #[arg(long, default_value = DEFAULT_TOPIC)]
    pub topic: String,
    /// Connections to each leader or coordinator. One that reads or commits has partitions or groups of its own.
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u16).range(1..))]
    pub connections: u16,
    /// Event loops to share the connections among.
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    pub threads: u16,
    /// Measure for this long, such as 30s or 500ms. Writing with no other limit lasts 10s. Ctrl-C also ends a run.
    #[arg(long, value_name = "TIME", value_parser = positive_duration)]
    pub duration: Option<Duration>,
    /// Run for this long before anything counts.
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = duration)]
    pub warm_up: Duration,
    /// Fail when a broker makes no progress for this long.
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = positive_duration)]
    pub timeout: Duration,
    /// Also report the CPU time of these processes together, brokers on the same machine.
    #[arg(long, value_name = "PID,...", value_delimiter = ',', value_parser = value_parser!(i32).range(1..=MAX_PID))]
    pub broker_pid: Vec<i32>,
    /// Write a line for each measured request: when it was due, in Unix time, and its latency, both in microseconds.
    /// A produce adds its partition.
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    /// Print the result as JSON.
    #[arg(long)]
    pub json: bool,
    /// Print no progress.
    #[arg(long)]
    pub quiet: bool,
}

impl Common {
    /// For setting up and checking. None is kept during a run, so that the broker sees only the load's connections.
    pub fn cluster(&self) -> Cluster {
        self.brokers.cluster(self.timeout)
    }

    pub fn driver(&self) -> Blocking {
        Blocking { access: self.brokers.access.clone(), timeout: self.timeout }
    }
}

#[derive(Args)]
pub struct Volume {
    /// Stop at the batch that reaches this many records.
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub records: Option<u64>,
    /// Stop at the batch that reaches this size, such as 2GiB, counting batches as they travel.
    #[arg(long, value_name = "SIZE", value_parser = positive_size)]
    pub bytes: Option<u64>,
}

#[derive(Args)]
pub struct Produce {
    #[command(flatten)]
    pub common: Common,
    #[command(flatten)]
    pub volume: Volume,
    /// The size of each record's value.
    #[arg(long, value_name = "SIZE", default_value = "1KiB", value_parser = record_size)]
    pub record_size: usize,
    /// The most that a batch takes before compression. It always holds a record, so 0 means one each.
    #[arg(long, value_name = "SIZE", default_value = "256KiB", value_parser = batch_size)]
    pub batch_size: usize,
    /// Unanswered requests on each connection. A request carries one batch.
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    pub in_flight: u16,
    /// Records a second, with latency counted from when each batch was due. None is skipped, so a broker that
    /// falls behind makes the run longer. Full speed if not given.
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub rate: Option<u64>,
    /// With 0, a request is done once it is written to the socket.
    #[arg(long, default_value = "all", allow_negative_numbers = true)]
    pub acks: Acks,
    /// How to compress the batches.
    #[arg(long, value_name = "CODEC", default_value = "none", value_parser = codec())]
    pub compression: Compression,
    /// Give each record a key, drawn at random from this many. It costs a copy and a checksum of each batch, and
    /// only `consume --foreign` accepts such records.
    #[arg(long, value_name = "N", conflicts_with = "compression", value_parser = value_parser!(u64).range(1..))]
    pub keys: Option<u64>,
    /// Give each connection a producer id, and number its batches. A batch that is sent again is then stored once,
    /// provided that no more than 5 are in flight for its partition.
    #[arg(long)]
    pub idempotent: bool,
    /// Write in transactions, and commit each this long after its first batch. With 0s each holds one batch. The
    /// latency of a transaction's last batch includes the commit. The broker must have transaction.version 2.
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub transaction_interval: Option<Duration>,
    /// Give up a partition's batches, and count them as failures, once they have been sent again for this long.
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = positive_duration)]
    pub delivery_timeout: Duration,
    /// Partitions of the topic; 8 for a new one if not given.
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    pub partitions: Option<i32>,
    /// Replicas of a new topic; the broker's default if not given.
    #[arg(long, value_name = "N", value_parser = value_parser!(i16).range(1..))]
    pub replication_factor: Option<i16>,
    /// A setting of a new topic; may be repeated.
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    pub topic_config: Vec<(String, String)>,
}

#[derive(Args)]
pub struct Consume {
    #[command(flatten)]
    pub common: Common,
    #[command(flatten)]
    pub volume: Volume,
    /// Unanswered fetches on each connection, each for partitions of its own.
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u16).range(1..))]
    pub in_flight: u16,
    /// The most to ask of each partition in one fetch.
    #[arg(long, value_name = "SIZE", default_value = "1MiB", value_parser = fetch_size)]
    pub fetch_size: i32,
    /// Read the topic this many times.
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    pub passes: u32,
    /// Also read what is written meanwhile: a partition is done once it has been read to its high watermark.
    #[arg(long, conflicts_with = "passes")]
    pub catch_up: bool,
    /// Accept records that `bobbin bench` did not write, and gaps left by compaction. Checksums and order still count.
    #[arg(long)]
    pub foreign: bool,
}

#[derive(Args)]
pub struct GroupShape {
    /// Groups, named after the topic: TOPIC-000000 and so on.
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..=MAX_GROUPS))]
    pub groups: u32,
    /// Partitions in each commit: the topic's first. A new topic gets this many.
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(i32).range(1..=100_000))]
    pub partitions: i32,
}

#[derive(Args)]
pub struct Commit {
    #[command(flatten)]
    pub common: Common,
    #[command(flatten)]
    pub shape: GroupShape,
    /// Unanswered commits on each connection. Brokers run them one at a time, so connections matter more.
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    pub in_flight: u16,
    /// Stop after this many commits in all.
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub commits: Option<u64>,
    /// Stop when every group has committed this many times, the warm-up included.
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub rounds: Option<u64>,
    /// Commits a second, with latency counted from when each was due. Full speed if not given.
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub rate: Option<u64>,
    /// What group 0 first commits for partition 0; each further round, group and partition adds one. If not given,
    /// the time in microseconds, so that an earlier run's offsets cannot pass for this one's.
    #[arg(long, value_name = "N", value_parser = value_parser!(i64).range(0..=MAX_OFFSET))]
    pub first_offset: Option<i64>,
}

#[derive(Args)]
pub struct Committed {
    #[command(flatten)]
    pub brokers: Brokers,
    /// The topic that `commit` was given.
    #[arg(long, default_value = DEFAULT_TOPIC)]
    pub topic: String,
    #[command(flatten)]
    pub shape: GroupShape,
    /// The --first-offset that `commit` was given.
    #[arg(long, value_name = "N", value_parser = value_parser!(i64).range(0..=MAX_OFFSET))]
    pub first_offset: i64,
    /// The --rounds that `commit` was given.
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub rounds: u32,
    /// Fail when the coordinators have not loaded after this long.
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = positive_duration)]
    pub timeout: Duration,
    /// Print the result as JSON.
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Assign {
    /// Members of each group.
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..=100_000))]
    pub members: u32,
    /// Partitions that they share, over all topics.
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub partitions: u32,
    /// How often to time each case.
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    pub repeats: u16,
    /// Print the result as JSON.
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Loopback {
    /// How long to stream; round trips then take a quarter of that.
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = positive_duration)]
    pub duration: Duration,
    /// The size of each send and receive of the stream.
    #[arg(long, value_name = "SIZE", default_value = "256KiB", value_parser = record_size)]
    pub buffer_size: usize,
    /// Print the result as JSON.
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct BareReceive {
    /// A directory on the disk to write to. Nothing is left in it.
    #[arg(long, default_value = ".")]
    pub dir: PathBuf,
    /// Each has a file of its own.
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u16).range(1..=MAX_BARE))]
    pub connections: u16,
    /// How much to receive in all, rounded up to whole writes.
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = positive_size)]
    pub bytes: u64,
    /// The size of each send, and of what each checksum covers.
    #[arg(long, value_name = "SIZE", default_value = "256KiB", value_parser = record_size)]
    pub batch_size: usize,
    /// The size of each synced write: a multiple of the batch size and of 4KiB.
    #[arg(long, value_name = "SIZE", default_value = "1MiB", value_parser = record_size)]
    pub write_size: usize,
    /// Print the result as JSON.
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct BareSend {
    /// A directory for the files that are sent. Nothing is left in it.
    #[arg(long, default_value = ".")]
    pub dir: PathBuf,
    /// Each has a file of its own.
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u16).range(1..=MAX_BARE))]
    pub connections: u16,
    /// The size of the files together, rounded up to whole answers. It must fit the page cache.
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = positive_size)]
    pub bytes: u64,
    /// Send the files this many times.
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u32).range(1..))]
    pub passes: u32,
    /// The size of each answer.
    #[arg(long, value_name = "SIZE", default_value = "1MiB", value_parser = record_size)]
    pub fetch_size: usize,
    /// Unanswered requests on each connection.
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u16).range(1..=MAX_BARE))]
    pub in_flight: u16,
    /// Print the result as JSON.
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct BareBroker {
    /// A directory on the disk to write to. Nothing is left in it.
    #[arg(long, default_value = ".")]
    pub dir: PathBuf,
    /// Where to listen, on loopback.
    #[arg(long, value_parser = value_parser!(u16).range(1..))]
    pub port: u16,
}

#[derive(Args)]
pub struct BareJournal {
    #[command(flatten)]
    pub broker: BareBroker,
    /// Each has a CPU and a journal, and its share of the connections and of the partitions.
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=MAX_BARE))]
    pub threads: u16,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Acks {
    #[value(name = "0")]
    None = 0,
    #[value(name = "1")]
    Leader = 1,
    #[value(alias = "-1")]
    All = -1,
}

fn batch_size(text: &str) -> Result<usize, String> {
    match size(text)? {
        bytes @ ..=MAX_BATCH_BYTES => Ok(bytes as usize),
        _ => Err(format!("the most is {}MiB", MAX_BATCH_BYTES >> 20)),
    }
}

fn record_size(text: &str) -> Result<usize, String> {
    positive_size(text).and_then(|_| batch_size(text))
}

fn fetch_size(text: &str) -> Result<i32, String> {
    positive_size(text)?.try_into().map_err(|_| "it must be under 2GiB".to_owned())
}
