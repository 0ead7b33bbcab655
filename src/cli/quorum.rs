//! `bobbin quorum`: work on a stopped controller's metadata.

use std::path::PathBuf;

use crate::controller::quorum::Found;
use crate::{config, server};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make this stopped controller the only voter, after a majority of the voters has been lost for good.
    ///
    /// Changes of metadata that it had not received are lost. If several voters are left, run it without --execute on
    /// each, and choose the one with the highest term and then the highest index.
    Recover {
        /// The controller's server.properties.
        file: PathBuf,
        /// A setting that wins over the file and the KAFKA_* variables. May be repeated.
        #[arg(long = "override", value_name = "KEY=VALUE")]
        overrides: Vec<String>,
        /// Without this, nothing is changed.
        #[arg(long)]
        execute: bool,
        /// Print what the log holds as JSON.
        #[arg(long)]
        json: bool,
    },
}

pub fn run(Command::Recover { file, overrides, execute, json }: Command) -> anyhow::Result<()> {
    let config = config::load(Some(&file), &overrides)?.config;
    let node = config.node_id.0;
    let Found { term, index, voters, image } = server::recover_quorum(config, execute)?;
    let (voters, topics) = (Vec::from_iter(voters.iter().map(|voter| voter.0)), image.topics().count());
    if json {
        let found = serde_json::json!({ "term": term, "index": index, "voters": voters, "topics": topics, "executed": execute });
        println!("{found}");
    } else {
        println!(
            "The log of node {node} ends at term {term}, index {index}. It has {topics} topics and the voters {voters:?}."
        );
    }
    if execute {
        eprintln!(
            "Node {node} is now the only voter. Next:\n\
             1. On every other controller, remove __cluster_metadata-0. Make sure that the settings of every node name \
                this one as a voter or a bootstrap server.\n\
             2. Start this node, and start all others again.\n\
             3. Once every broker that can return has, elect the longest logs: bobbin cluster elect --unclean TOPIC...\n\
             4. Give the other controllers their votes: bobbin cluster voters add NODE"
        );
    } else {
        eprintln!("Nothing was changed. With --execute, node {node} becomes the only voter.");
    }
    Ok(())
}
