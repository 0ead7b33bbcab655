//! The users of `sasl.scram.seed.users`, in the syntax of Kafka's `--add-scram`. No error quotes the text.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use super::{Credential, ITERATIONS, Mechanism, decode, new_salt};

const SYNTAX: &str = "it must be written as SCRAM-SHA-256=[name=NAME,password=PASSWORD]";
const KEYS: [&str; 5] = ["name", "password", "saltedpassword", "salt", "iterations"];

#[derive(Clone, Debug, Default)]
pub struct Seeds(pub BTreeMap<(String, Mechanism), Credential>);

impl Seeds {
    /// Hashes the passwords, so it must not run on a reactor.
    pub fn parse(mut text: &str) -> Result<Self> {
        let mut seeds = BTreeMap::new();
        loop {
            text = text.trim_start_matches(|c: char| c.is_whitespace() || ",;".contains(c));
            if text.is_empty() {
                return Ok(Self(seeds));
            }
            let entry = || format!("entry {}", seeds.len() + 1);
            let (user, credential) = take_entry(&mut text).with_context(entry)?;
            ensure!(!seeds.contains_key(&user), "{} repeats a user and mechanism", entry());
            seeds.insert(user, credential);
        }
    }

    pub fn credential(&self, user: &str, mechanism: Mechanism) -> Option<Credential> {
        self.0.get(&(user.to_owned(), mechanism)).cloned()
    }
}

fn take_entry(text: &mut &str) -> Result<((String, Mechanism), Credential)> {
    let (mechanism, rest) = text.split_once("=[").context(SYNTAX)?;
    let mechanism = Mechanism::from_name(mechanism.trim()).context("it must be for SCRAM-SHA-256 or SCRAM-SHA-512")?;
    *text = rest;
    let fields = take_fields(text).context(SYNTAX)?;
    ensure!(fields.keys().all(|key| KEYS.contains(key)), "its keys must be among {}", KEYS.join(", "));
    let name = fields.get("name").filter(|name| !name.is_empty()).context("it has no name")?;
    let iterations = fields.get("iterations").map_or(Some(*ITERATIONS.start()), |count| count.parse().ok());
    let iterations = iterations.filter(|n| ITERATIONS.contains(n)).context("iterations must be 4096 to 16384")?;
    let salt = fields.get("salt").map(|salt| decode(salt).context("salt must be in base64")).transpose()?;
    let (salted, salt) = match (fields.get("password"), fields.get("saltedpassword"), salt) {
        (Some(password), None, salt) if !password.is_empty() => {
            let salt = salt.unwrap_or_else(|| new_salt().into());
            (mechanism.salt_password(password.as_bytes(), &salt, iterations), salt)
        }
        (None, Some(salted), Some(salt)) => {
            let salted = decode(salted).filter(|salted| salted.len() == mechanism.key_len());
            (salted.with_context(|| format!("saltedpassword must be {} bytes in base64", mechanism.key_len()))?, salt)
        }
        _ => bail!("it needs either a password, or a saltedpassword with its salt"),
    };
    Ok((((*name).to_owned(), mechanism), Credential::from_salted_password(mechanism, &salted, &salt, iterations)))
}

/// Reads through the closing bracket. A value in quotes may hold commas and brackets.
fn take_fields<'a>(text: &mut &'a str) -> Option<BTreeMap<&'a str, &'a str>> {
    let mut fields = BTreeMap::new();
    loop {
        let (key, rest) = text.split_once('=')?;
        let (value, rest) = match rest.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => rest.split_at(rest.find([',', ']'])?),
        };
        fields.insert(key.trim(), value);
        *text = rest.strip_prefix([',', ']'])?;
        if rest.starts_with(']') {
            return Some(fields);
        }
    }
}
