//! The command line.

mod acl;
mod bench;
mod cluster;
mod config;
mod exit;
mod feature;
mod files;
mod group;
mod log;
mod manual;
mod output;
mod partition;
mod quorum;
mod quota;
mod reassign;
mod records;
mod remote;
mod serve;
mod topic;
mod tune;
mod user;
mod values;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use self::remote::{Family, Single};

/// A Kafka-compatible broker: one thread per core, io_uring and direct I/O.
#[derive(Parser)]
#[command(name = "bobbin", version, after_help = exit::HELP)]
enum Command {
    /// Run a broker.
    Serve(serve::Args),
    /// Create, inspect, change and delete topics.
    Topic(Family<topic::Command>),
    /// Write each line of standard input to a topic.
    Produce(Single<records::produce::Args>),
    /// Print a topic's records.
    Consume(Single<records::consume::Args>),
    /// Inspect consumer groups and move their offsets.
    Group(Family<group::Command>),
    /// Check the cluster, and move leaders, replicas and votes between its nodes.
    Cluster(Family<cluster::Command>),
    /// Move replicas by a plan in Kafka's JSON.
    Reassign(Family<reassign::Command>),
    /// Bring back a partition that has no safe leader.
    Partition(Family<partition::Command>),
    /// Show the cluster's feature levels, and finalize an upgrade.
    Feature(Family<feature::Command>),
    /// Limit the rates of users and clients.
    Quota(Family<quota::Command>),
    /// Say who may do what.
    Acl(Family<acl::Command>),
    /// Manage the users who log in by SCRAM.
    User(Family<user::Command>),
    /// Read or salvage segment files, without a broker.
    Log(log::Args),
    /// Read and change settings, or check a settings file.
    #[command(subcommand)]
    Config(config::Command),
    /// Repair a stopped controller.
    #[command(subcommand)]
    Quorum(quorum::Command),
    /// Put load on a Kafka-compatible broker and measure it.
    #[command(subcommand)]
    Bench(Box<bench::Command>),
    /// Check and tune the host, and measure a disk.
    #[command(subcommand)]
    Tune(tune::Command),
    /// Print a completion script for a shell.
    Completions { shell: clap_complete::Shell },
    /// Print or write the man pages.
    Man {
        /// Write a page for every command into this directory, instead of printing the main page.
        #[arg(long, value_name = "DIRECTORY")]
        output: Option<std::path::PathBuf>,
    },
}

pub fn run() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(args) => serve::run(args),
        Command::Topic(family) => family.run(topic::run),
        Command::Produce(single) => single.run(records::produce::run),
        Command::Consume(single) => single.run(records::consume::run),
        Command::Group(family) => family.run(group::run),
        Command::Cluster(family) => family.run(cluster::run),
        Command::Reassign(family) => family.run(reassign::run),
        Command::Partition(family) => family.run(partition::run),
        Command::Feature(family) => family.run(feature::run),
        Command::Quota(family) => family.run(quota::run),
        Command::Acl(family) => family.run(acl::run),
        Command::User(family) => family.run(user::run),
        Command::Log(args) => log::run(args),
        Command::Config(command) => config::run(command),
        Command::Quorum(command) => quorum::run(command),
        Command::Bench(command) => bench::run(*command),
        Command::Tune(command) => tune::run(command),
        Command::Completions { shell } => manual::completions(shell, Command::command()),
        Command::Man { output } => manual::man(output, Command::command()),
    };
    exit::conclude(outcome)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_arguments_clash() {
        Command::command().debug_assert();
    }
}
