//! Listing, adding and removing ACLs.

use anyhow::{Result, anyhow};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};

use super::Cluster;
use super::failure::accepted;
use super::layout::text;
use crate::security::acl::{ANY, Acl, Filter, Host, Term};

/// A listing and a deletion have the same fields, in types of their own.
macro_rules! asking {
    ($kind:ty, $filter:expr) => {
        <$kind>::default()
            .with_principal_filter($filter.principal.as_deref().map(text))
            .with_resource_type_filter($filter.kind.map_or(ANY, Term::code))
            .with_pattern_type_filter($filter.search.code())
            .with_resource_name_filter($filter.name.as_deref().map(text))
            .with_host_filter($filter.host.as_deref().map(text))
            .with_operation($filter.operation.map_or(ANY, Term::code))
            .with_permission_type($filter.permission.map_or(ANY, Term::code))
    };
}

macro_rules! found {
    ($resource:expr, $entry:expr) => {
        Acl {
            principal: $entry.principal.as_str().into(),
            kind: term($resource.resource_type)?,
            pattern: term($resource.pattern_type)?,
            name: $resource.resource_name.as_str().into(),
            host: Host::new(&$entry.host),
            operation: term($entry.operation)?,
            permission: term($entry.permission_type)?,
        }
    };
}

fn term<T: Term>(code: i8) -> Result<T> {
    T::from_code(code).map_err(|why| anyhow!("the broker has an ACL of a newer kind: {why}"))
}

pub fn list(cluster: &mut Cluster, filter: &Filter) -> Result<Vec<Acl>> {
    let response = cluster.call_any(&asking!(DescribeAclsRequest, filter))?;
    accepted(response.error_code, response.error_message.as_deref())?;
    let entries = response.resources.iter().flat_map(|resource| resource.acls.iter().map(move |it| (resource, it)));
    entries.map(|(resource, entry)| Ok(found!(resource, entry))).collect()
}

pub fn add<'a>(cluster: &mut Cluster, acls: impl IntoIterator<Item = &'a Acl>) -> Result<()> {
    let creations = acls.into_iter().map(|acl| {
        AclCreation::default()
            .with_principal(text(&acl.principal))
            .with_resource_type(acl.kind.code())
            .with_resource_pattern_type(acl.pattern.code())
            .with_resource_name(text(&acl.name))
            .with_host(text(acl.host.text()))
            .with_operation(acl.operation.code())
            .with_permission_type(acl.permission.code())
    });
    let response = cluster.call_any(&CreateAclsRequest::default().with_creations(creations.collect()))?;
    response.results.iter().try_for_each(|result| accepted(result.error_code, result.error_message.as_deref()))
}

/// Gives those that were removed.
pub fn remove(cluster: &mut Cluster, filters: &[Filter]) -> Result<Vec<Acl>> {
    let filters = filters.iter().map(|filter| asking!(DeleteAclsFilter, filter));
    let (response, mut removed) =
        (cluster.call_any(&DeleteAclsRequest::default().with_filters(filters.collect()))?, Vec::new());
    for result in &response.filter_results {
        accepted(result.error_code, result.error_message.as_deref())?;
        for acl in &result.matching_acls {
            accepted(acl.error_code, acl.error_message.as_deref())?;
            removed.push(found!(acl, acl));
        }
    }
    Ok(removed)
}
