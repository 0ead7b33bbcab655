//! `bobbin reassign`, and the planning and watching of moves that `bobbin cluster` shares with it.

pub mod execution;
mod plan_file;
pub mod planner;
pub mod proposal;
mod status;
mod throttle;

use std::path::PathBuf;

use anyhow::{Result, ensure};

use self::execution::Rates;
use self::plan_file::Plan;
use self::planner::Scope;
use self::proposal::{current, propose};
use super::output::{Output, Table, counted, note, print, row};
use crate::client::layout::Node;
use crate::client::{Cluster, moves};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a plan, in Kafka's JSON, that spreads topics over brokers with the fewest moves.
    Generate(Generate),
    /// Start the moves of a plan.
    Execute(Execute),
    /// Show the moves in progress.
    List,
    /// Say whether a plan has been carried out, and if so lift its throttle.
    Verify(Finish),
    /// Wait until no move is in progress, and then lift the throttles.
    Wait,
    /// Stop a plan's moves, return to the old replicas and lift the throttle.
    Cancel(Cancel),
}

#[derive(clap::Args)]
pub struct Generate {
    /// The topics to spread.
    #[arg(value_name = "TOPIC", required_unless_present = "topics_file")]
    topics: Vec<String>,
    /// Kafka's list of topics to move, as in {"version": 1, "topics": [{"topic": "orders"}]}
    #[arg(long, alias = "topics-to-move-json-file", value_name = "FILE")]
    topics_file: Option<PathBuf>,
    /// The brokers to use [default: all that are running]
    #[arg(long, alias = "broker-list", value_name = "NODE,...", value_delimiter = ',')]
    brokers: Vec<Node>,
    /// Print where the replicas are now, to edit or to go back to.
    #[arg(long, conflicts_with = "brokers")]
    current: bool,
}

#[derive(clap::Args)]
pub struct Execute {
    /// A plan in Kafka's JSON, or - for standard input.
    file: PathBuf,
    #[command(flatten)]
    rates: Rates,
    /// Go ahead although moves are in progress. This also changes the throttle of a plan under way.
    #[arg(long)]
    additional: bool,
    /// Show progress until the moves end, and then lift the throttle.
    #[arg(long)]
    wait: bool,
}

#[derive(clap::Args)]
pub struct Finish {
    /// A plan in Kafka's JSON, or - for standard input.
    file: PathBuf,
    /// Leave the throttle as it is.
    #[arg(long)]
    preserve_throttles: bool,
}

#[derive(clap::Args)]
pub struct Cancel {
    /// A plan in Kafka's JSON, or - for standard input.
    #[arg(required_unless_present = "all")]
    file: Option<PathBuf>,
    /// Every move between brokers that is in progress.
    #[arg(long, conflicts_with = "file")]
    all: bool,
    /// Leave the throttle as it is.
    #[arg(long)]
    preserve_throttles: bool,
}

pub fn run(command: Command, cluster: &mut Cluster, out: Output) -> Result<()> {
    match command {
        Command::Generate(args) => generate(args, cluster),
        Command::Execute(args) => execute(args, cluster, out),
        Command::List => status::list(cluster, out),
        Command::Verify(args) => status::verify(args, cluster, out),
        Command::Wait => wait(cluster),
        Command::Cancel(args) => status::cancel(args, cluster, out),
    }
}

fn generate(mut args: Generate, cluster: &mut Cluster) -> Result<()> {
    args.topics.extend(args.topics_file.as_deref().map(plan_file::read_topics).transpose()?.unwrap_or_default());
    let layout = cluster.layout_of(&args.topics)?;
    args.topics.iter().try_for_each(|name| layout.topic(name).map(drop))?;
    let mut assignment = current(&layout, &moves::list(cluster)?);
    if !args.current {
        let brokers = if args.brokers.is_empty() { layout.brokers.keys().copied().collect() } else { args.brokers };
        assignment.extend(propose(cluster, &layout, &assignment, &brokers, Scope::Everything)?);
    }
    print(plan_file::write(&assignment))
}

fn execute(args: Execute, cluster: &mut Cluster, out: Output) -> Result<()> {
    let plan = plan_file::read(&args.file)?;
    let ongoing = moves::list(cluster)?;
    let busy = counted(ongoing.len(), "move");
    ensure!(ongoing.is_empty() || args.additional, "the cluster has {busy} in progress; wait, or add --additional");
    let before = current(&cluster.layout_of(plan.topics())?, &ongoing);
    execution::start(cluster, &plan, args.rates)?;
    let rows = plan.replicas.iter().map(|(p, to)| row![&*p.topic, p.index, before.get(p).cloned(), to.clone()]);
    out.show(Table::new(&["topic", "partition", "from", "to"], rows))?;
    if args.wait {
        return execution::finish(cluster, &plan, args.rates);
    }
    if args.rates.is_set() {
        note("The throttle stays until `bobbin reassign verify` or `bobbin reassign wait` finds the moves done.");
    }
    Ok(())
}

fn wait(cluster: &mut Cluster) -> Result<()> {
    while let Some(ongoing) = Some(moves::list(cluster)?).filter(|ongoing| !ongoing.is_empty()) {
        let replicas = ongoing.into_iter().map(|(name, ongoing)| (name, ongoing.target())).collect();
        execution::watch(cluster, &Plan::between_brokers(replicas))?;
    }
    let topics = cluster.layout()?.topics;
    throttle::lift(cluster, topics.keys())
}
