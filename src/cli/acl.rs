//! `bobbin acl`: who may do what.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::output::{Output, Table, row};
use crate::client::{Cluster, acls};
use crate::security::acl::{
    Acl, CLUSTER_NAME, Filter, Host, Operation, Pattern, Permission, ResourceKind, Search, Term, WILDCARD,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the ACLs, or those of some resources or of one principal.
    List {
        #[command(flatten)]
        resources: Resources,
        /// Also those that apply to the resources by a prefix or by *.
        #[arg(long, conflicts_with = "prefixed")]
        applying: bool,
        /// As User:NAME.
        #[arg(long, value_parser = principal)]
        principal: Option<String>,
    },
    /// Allow or deny operations on resources.
    Add(Grant),
    /// Remove what `add` has added. Hosts, operations or resources that are left out stand for all.
    Remove(Grant),
}

#[derive(clap::Args)]
pub struct Resources {
    /// A topic, or * for all. May be repeated.
    #[arg(long, value_name = "NAME")]
    topic: Vec<String>,
    /// A consumer group, or * for all. May be repeated.
    #[arg(long, value_name = "ID")]
    group: Vec<String>,
    /// A transactional id, or * for all. May be repeated.
    #[arg(long, value_name = "ID")]
    transactional_id: Vec<String>,
    /// The cluster itself.
    #[arg(long)]
    cluster: bool,
    /// Each name stands for all that begin with it.
    #[arg(long)]
    prefixed: bool,
}

#[derive(clap::Args)]
pub struct Grant {
    /// As User:NAME, or User:* for everyone. May be repeated.
    #[arg(long, required = true, value_parser = principal)]
    principal: Vec<String>,
    /// An address, or a network such as 10.0.0.0/8. May be repeated [default: any]
    #[arg(long, value_parser = host)]
    host: Vec<Host>,
    /// Deny, and not allow.
    #[arg(long, conflicts_with_all = ["producer", "consumer"])]
    deny: bool,
    /// May be repeated, or be a list with commas.
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = operation())]
    operation: Vec<Operation>,
    /// Write, describe and create the topics, and write and describe the transactional ids.
    #[arg(long, requires = "topic", conflicts_with_all = ["operation", "cluster"])]
    producer: bool,
    /// Read and describe the topics, and read the groups.
    #[arg(long, requires_all = ["topic", "group"], conflicts_with_all = ["operation", "cluster"])]
    consumer: bool,
    #[command(flatten)]
    resources: Resources,
}

type Named<'a> = (ResourceKind, Pattern, &'a str);

impl Resources {
    fn named(&self) -> Vec<Named<'_>> {
        let pattern = if self.prefixed { Pattern::Prefixed } else { Pattern::Literal };
        let kinds = [ResourceKind::Topic, ResourceKind::Group, ResourceKind::TransactionalId];
        let lists = kinds.into_iter().zip([&self.topic, &self.group, &self.transactional_id]);
        let named = lists.flat_map(|(kind, names)| names.iter().map(move |name| (kind, pattern, name.as_str())));
        named.chain(self.cluster.then_some((ResourceKind::Cluster, Pattern::Literal, CLUSTER_NAME))).collect()
    }

    /// One for each resource, or one for all.
    fn filters(&self) -> Vec<Filter> {
        let filter = |(kind, pattern, name): Named| Filter {
            kind: Some(kind),
            search: Search::Exactly(pattern),
            name: Some(name.into()),
            ..Filter::default()
        };
        let search = if self.prefixed { Search::Exactly(Pattern::Prefixed) } else { Search::Any };
        let filters = each_or_any(self.named()).into_iter();
        filters.map(|named| named.map_or(Filter { search, ..Filter::default() }, filter)).collect()
    }
}

impl Grant {
    fn permission(&self) -> Permission {
        if self.deny { Permission::Deny } else { Permission::Allow }
    }

    fn operations_on(&self, kind: Option<ResourceKind>) -> Result<Vec<Operation>> {
        use Operation::{Create, Describe, Read, Write};
        let (to_produce, to_consume): (&[_], &[_]) = match kind {
            _ if !self.producer && !self.consumer => return Ok(self.operation.clone()),
            Some(ResourceKind::Topic) => (&[Write, Describe, Create], &[Read, Describe]),
            Some(ResourceKind::Group) => (&[], &[Read]),
            _ => (&[Write, Describe], &[]),
        };
        let needed = to_produce.iter().filter(|_| self.producer).chain(to_consume.iter().filter(|_| self.consumer));
        let needed = BTreeSet::from_iter(needed.copied());
        ensure!(!needed.is_empty(), "--group goes with --consumer, and --transactional-id with --producer");
        Ok(needed.into_iter().collect())
    }

    fn acls(&self) -> Result<BTreeSet<Acl>> {
        let (mut acls, permission) = (BTreeSet::new(), self.permission());
        for (kind, pattern, name) in self.resources.named() {
            ensure!((pattern, name) != (Pattern::Prefixed, WILDCARD), "* stands for all names only without --prefixed");
            for operation in self.operations_on(Some(kind))? {
                let has_meaning = operation == Operation::All || kind.operations().has(operation);
                ensure!(has_meaning, "{} is no operation on a {}", word(operation), word(kind));
                for (principal, host) in self.askers() {
                    let (principal, host) = (principal.into(), host.cloned().unwrap_or_else(|| Host::new(WILDCARD)));
                    acls.insert(Acl { principal, kind, pattern, name: name.into(), host, operation, permission });
                }
            }
        }
        ensure!(!acls.is_empty(), "name a resource, and --operation, --producer or --consumer");
        acls.iter().try_for_each(Acl::check).map_err(|why| anyhow!(why))?;
        Ok(acls)
    }

    fn filters(&self) -> Result<Vec<Filter>> {
        let (mut filters, permission) = (Vec::new(), Some(self.permission()));
        for resource in self.resources.filters() {
            for operation in each_or_any(self.operations_on(resource.kind)?) {
                filters.extend(self.askers().map(|(principal, host)| Filter {
                    principal: Some(principal.into()),
                    host: host.map(|host| host.text().into()),
                    operation,
                    permission,
                    ..resource.clone()
                }));
            }
        }
        Ok(filters)
    }

    fn askers(&self) -> impl Iterator<Item = (&str, Option<&Host>)> {
        let hosts = || each_or_any(self.host.iter().collect()).into_iter();
        self.principal.iter().flat_map(move |principal| hosts().map(move |host| (principal.as_str(), host)))
    }
}

pub fn run(command: Command, cluster: &mut Cluster, out: Output) -> Result<()> {
    let mut shown = BTreeSet::new();
    match command {
        Command::List { resources, applying, principal } => {
            for filter in resources.filters() {
                let search = if applying { Search::Applying } else { filter.search };
                let principal = principal.as_deref().map(Into::into);
                shown.extend(acls::list(cluster, &Filter { search, principal, ..filter })?);
            }
        }
        Command::Add(grant) => {
            shown = grant.acls()?;
            acls::add(cluster, &shown)?;
        }
        Command::Remove(grant) => {
            shown.extend(acls::remove(cluster, &grant.filters()?)?);
            ensure!(!shown.is_empty(), "no ACL matches; `bobbin acl list` shows what there is");
        }
    }
    let rows = shown.iter().map(|Acl { principal, kind, pattern, name, host, operation, permission }| {
        row![&**principal, word(*permission), word(*operation), word(*kind), word(*pattern), &**name, host.text()]
    });
    out.show(Table::new(&["principal", "permission", "operation", "resource", "pattern", "name", "host"], rows))
}

fn each_or_any<T>(given: Vec<T>) -> Vec<Option<T>> {
    if given.is_empty() { vec![None] } else { given.into_iter().map(Some).collect() }
}

/// As in `describe-configs`.
fn word(term: impl std::fmt::Debug) -> String {
    let name = format!("{term:?}");
    let letters =
        name.char_indices().flat_map(|(at, c)| (at > 0 && c.is_uppercase()).then_some('-').into_iter().chain([c]));
    letters.collect::<String>().to_lowercase()
}

fn operation() -> impl TypedValueParser<Value = Operation> {
    // The later ones are for delegation tokens and two-phase commit.
    let offered = Operation::ALL.iter().filter(|&&operation| operation <= Operation::IdempotentWrite);
    PossibleValuesParser::new(offered.map(|&operation| &*word(operation).leak())).try_map(|given| {
        Operation::ALL.iter().copied().find(|&operation| word(operation).eq_ignore_ascii_case(&given)).ok_or("unknown")
    })
}

fn principal(text: &str) -> Result<String, &'static str> {
    let is_whole = text.split_once(':').is_some_and(|(kind, name)| !kind.is_empty() && !name.is_empty());
    is_whole.then(|| text.to_owned()).ok_or("expected a type and a name, as in User:ann")
}

fn host(text: &str) -> Result<Host, &'static str> {
    Some(Host::new(text)).filter(Host::can_match).ok_or("expected an address or a network: names are never resolved")
}
