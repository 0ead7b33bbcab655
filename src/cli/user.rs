//! `bobbin user`: SCRAM credentials. A password is never an argument, which other users of the machine could read.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bytes::Bytes;
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::{AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest};

use super::files;
use super::output::{Output, Table, row};
use crate::client::Cluster;
use crate::client::failure::{accepted, code_of};
use crate::client::layout::text;
use crate::security::scram::{ITERATIONS, Mechanism, new_salt};
use crate::types::ErrorCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the users, and the mechanisms that each can log in by.
    List,
    /// Create a user or change a password, which is read from standard input.
    Set {
        name: String,
        /// Read the password from this file.
        #[arg(long, value_name = "FILE")]
        password_file: Option<PathBuf>,
        /// SCRAM-SHA-256 or SCRAM-SHA-512 [default: both]
        #[arg(long, value_parser = mechanism)]
        mechanism: Option<Mechanism>,
        /// How often the password is hashed, from 4096 to 16384.
        #[arg(long, value_name = "COUNT", default_value_t = 8192, value_parser = iterations)]
        iterations: i32,
    },
    /// Delete a user's credentials. The user's ACLs and open connections stay.
    Delete {
        name: String,
        /// SCRAM-SHA-256 or SCRAM-SHA-512 [default: all that the user has]
        #[arg(long, value_parser = mechanism)]
        mechanism: Option<Mechanism>,
    },
}

pub fn run(command: Command, cluster: &mut Cluster, out: Output) -> Result<()> {
    let request = AlterUserScramCredentialsRequest::default;
    // A request may change a user only once, so each mechanism has its own.
    let (name, mechanisms, change) = match command {
        Command::List => {
            let rows = credentials(cluster, None)?.into_iter().map(|(user, it, count)| row![user, it.name(), count]);
            return out.show(Table::new(&["user", "mechanism", "iterations"], rows));
        }
        Command::Set { name, password_file, mechanism, iterations } => {
            let password = read_password(password_file.as_deref())?;
            let mechanisms = mechanism.map_or(Mechanism::ALL.into(), |only| vec![only]);
            for &mechanism in &mechanisms {
                alter(cluster, request().with_upsertions(vec![upsertion(&name, mechanism, &password, iterations)]))?;
            }
            (name, mechanisms, "set")
        }
        Command::Delete { name, mechanism } => {
            let held = credentials(cluster, Some(&name))?.into_iter().map(|(_, mechanism, _)| mechanism);
            let mechanisms = Vec::from_iter(held.filter(|&held| mechanism.is_none_or(|only| only == held)));
            ensure!(!mechanisms.is_empty(), "{name:?} has no such credential");
            for mechanism in &mechanisms {
                let deletion = ScramCredentialDeletion::default().with_name(text(&name));
                alter(cluster, request().with_deletions(vec![deletion.with_mechanism(mechanism.code())]))?;
            }
            (name, mechanisms, "deleted")
        }
    };
    let rows = mechanisms.iter().map(|mechanism| row![&*name, mechanism.name(), change]);
    out.show(Table::new(&["user", "mechanism", "change"], rows))
}

fn credentials(cluster: &mut Cluster, user: Option<&str>) -> Result<Vec<(String, Mechanism, i32)>> {
    let users = user.map(|name| vec![UserName::default().with_name(text(name))]);
    let response = cluster.call_any(&DescribeUserScramCredentialsRequest::default().with_users(users))?;
    accepted(response.error_code, response.error_message.as_deref())?;
    let mut found = Vec::new();
    for result in &response.results {
        match accepted(result.error_code, result.error_message.as_deref()) {
            Err(error) if code_of(&error) == Some(ErrorCode::ResourceNotFound) => {}
            other => other?,
        }
        let known = result.credential_infos.iter().filter_map(|it| Some((Mechanism::from_code(it.mechanism)?, it)));
        found.extend(known.map(|(mechanism, info)| (result.user.to_string(), mechanism, info.iterations)));
    }
    found.sort();
    Ok(found)
}

fn upsertion(name: &str, mechanism: Mechanism, password: &str, iterations: i32) -> ScramCredentialUpsertion {
    let salt = new_salt();
    ScramCredentialUpsertion::default()
        .with_name(text(name))
        .with_mechanism(mechanism.code())
        .with_iterations(iterations)
        .with_salted_password(mechanism.salt_password(password.as_bytes(), &salt, iterations).into())
        .with_salt(Bytes::copy_from_slice(&salt))
}

fn alter(cluster: &mut Cluster, request: AlterUserScramCredentialsRequest) -> Result<()> {
    let response = cluster.call_any(&request)?;
    response.results.iter().try_for_each(|result| accepted(result.error_code, result.error_message.as_deref()))
}

fn read_password(file: Option<&Path>) -> Result<String> {
    let file = file.unwrap_or(Path::new("-"));
    ensure!(
        file != "-" || !io::stdin().is_terminal(),
        "a terminal would show the password: pipe it in, or give --password-file"
    );
    let text = files::text(file)?;
    let password = text.trim_end_matches(['\r', '\n']);
    ensure!(!password.is_empty() && !password.contains('\n'), "the password must be one line, and not empty");
    Ok(password.to_owned())
}

fn mechanism(name: &str) -> Result<Mechanism, &'static str> {
    Mechanism::from_name(&name.to_uppercase()).ok_or("expected SCRAM-SHA-256 or SCRAM-SHA-512")
}

fn iterations(text: &str) -> Result<i32, String> {
    let count = text.parse().ok().filter(|count| ITERATIONS.contains(count));
    count.ok_or_else(|| format!("expected a number from {} to {}", ITERATIONS.start(), ITERATIONS.end()))
}
