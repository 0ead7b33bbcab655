//! DescribeAcls, CreateAcls and DeleteAcls. Each creation and each filter succeeds or fails alone.

use std::sync::Arc;

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse, DescribeAclsRequest,
    DescribeAclsResponse,
};

use super::convert::{invalid, text};
use super::forward::{ITEMS_PER_COMMAND, verdicts_of};
use super::prelude::*;
use crate::controller::{Command, Outcome, Rejection};
use crate::security::acl::{ANY, Acl, Filter, Host, Search, Term};

/// An entry, or a filter of entries.
const ACL: Shape = shape! {
    resource_type: i8,
    resource_name: string,
    pattern_type: i8,
    principal: string,
    host: string,
    operation: i8,
    permission_type: i8,
};

/// A listing and a deletion have the same fields, in types of their own.
macro_rules! filter_of {
    ($asked:expr) => {{
        let (asked, name) = ($asked, |text: &Option<StrBytes>| text.as_deref().map(Arc::<str>::from));
        let read = || {
            Ok::<_, String>(Filter {
                principal: name(&asked.principal_filter),
                kind: unless_any(asked.resource_type_filter)?,
                search: Search::from_code(asked.pattern_type_filter)?,
                name: name(&asked.resource_name_filter),
                host: name(&asked.host_filter),
                operation: unless_any(asked.operation)?,
                permission: unless_any(asked.permission_type)?,
            })
        };
        read().map_err(invalid)
    }};
}

impl Handler for DescribeAclsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=3;
    const SHAPE: Shape = ACL;
    const RULE: Rule = Rule::Cluster(Operation::Describe);

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, _: &Access) -> Result<Output, Fatal> {
        if api.shard.config.authorizer.is_none() {
            return call.refuse::<Self>(no_authorizer());
        }
        let (request, acls): (Self, _) = (call.decode()?, api.shard.view().image.acls.clone());
        let filter = match filter_of!(&request) {
            Ok(filter) => filter,
            Err(why) => return call.refuse::<Self>(why),
        };
        api.respond_sized(call, acls.count(), move || {
            let found = Vec::from_iter(acls.matching(&filter));
            let resources = found.chunk_by(|a, b| (a.kind, a.pattern, &a.name) == (b.kind, b.pattern, &b.name));
            DescribeAclsResponse::default().with_error_message(None).with_resources(resources.map(described).collect())
        })
        .await
    }
}

impl_answer! { DescribeAclsResponse, message: error_message, errors: error_code }

impl Handler for CreateAclsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=3;
    const SHAPE: Shape = shape! { acls: [ACL] };
    const RULE: Rule = Rule::Cluster(Operation::Alter);

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        if api.shard.config.authorizer.is_none() {
            return call.refuse::<Self>(no_authorizer());
        }
        let (request, mut verdicts): (Self, _) = (call.decode()?, Vec::new());
        for creations in request.creations.chunks(ITEMS_PER_COMMAND) {
            let read = Vec::from_iter(creations.iter().map(|creation| acl_of(creation).map_err(invalid)));
            let acls = Vec::from_iter(read.iter().flatten().cloned());
            let count = acls.len();
            let mut decided = verdicts_of(api.forward(access, Command::AddAcls(acls)).await, count).into_iter();
            verdicts.extend(read.into_iter().map(|acl| acl.and_then(|_| decided.next().expect("each has a verdict"))));
        }
        api.respond_sized(call, verdicts.len(), move || {
            let results = verdicts.iter().map(|verdict| answer_for!(AclCreationResult, verdict));
            CreateAclsResponse::default().with_results(results.collect())
        })
        .await
    }

    fn refusal(call: &Call, code: i16, message: Option<StrBytes>) -> Result<Self::Response, Fatal> {
        let refused = AclCreationResult::default().with_error_code(code).with_error_message(message);
        Ok(CreateAclsResponse::default().with_results(vec![refused; call.decode::<Self>()?.creations.len()]))
    }
}

impl_answer! { CreateAclsResponse, errors: results.error_code }

impl Handler for DeleteAclsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=3;
    const SHAPE: Shape = shape! { acls: [ACL] };
    const RULE: Rule = Rule::Cluster(Operation::Alter);

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        if api.shard.config.authorizer.is_none() {
            return call.refuse::<Self>(no_authorizer());
        }
        let request: Self = call.decode()?;
        let commands = request.filters.iter().map(|asked| filter_of!(asked).map(Command::RemoveAcls));
        let outcomes = api.run_commands(access, commands).await;
        let entries = outcomes.iter().map(|outcome| 1 + removed_by(outcome).len()).sum();
        api.respond_sized(call, entries, move || {
            let results = outcomes.iter().map(|outcome| {
                let removed = removed_by(outcome).iter().map(deleted);
                answer_for!(DeleteAclsFilterResult, outcome).with_matching_acls(removed.collect())
            });
            DeleteAclsResponse::default().with_filter_results(results.collect())
        })
        .await
    }

    fn refusal(call: &Call, code: i16, message: Option<StrBytes>) -> Result<Self::Response, Fatal> {
        let refused = DeleteAclsFilterResult::default().with_error_code(code).with_error_message(message);
        Ok(DeleteAclsResponse::default().with_filter_results(vec![refused; call.decode::<Self>()?.filters.len()]))
    }
}

impl_answer! { DeleteAclsResponse, errors: filter_results.error_code }

fn no_authorizer() -> Rejection {
    Rejection::new(ErrorCode::SecurityDisabled, "authorizer.class.name is not set.")
}

fn unless_any<T: Term>(code: i8) -> Result<Option<T>, String> {
    (code != ANY).then(|| T::from_code(code)).transpose()
}

fn acl_of(creation: &AclCreation) -> Result<Acl, String> {
    let acl = Acl {
        principal: creation.principal.as_str().into(),
        kind: Term::from_code(creation.resource_type)?,
        pattern: Term::from_code(creation.resource_pattern_type)?,
        name: creation.resource_name.as_str().into(),
        host: Host::new(&creation.host),
        operation: Term::from_code(creation.operation)?,
        permission: Term::from_code(creation.permission_type)?,
    };
    acl.check().map(|()| acl)
}

fn removed_by(outcome: &Result<Outcome, Rejection>) -> &[Acl] {
    if let Ok(Outcome::AclsRemoved(acls)) = outcome { acls } else { &[] }
}

/// All are of one resource.
fn described(acls: &[&Acl]) -> DescribeAclsResource {
    let entries = acls.iter().map(|acl| {
        AclDescription::default()
            .with_principal(text(&acl.principal))
            .with_host(text(acl.host.text()))
            .with_operation(acl.operation.code())
            .with_permission_type(acl.permission.code())
    });
    DescribeAclsResource::default()
        .with_resource_type(acls[0].kind.code())
        .with_pattern_type(acls[0].pattern.code())
        .with_resource_name(text(&acls[0].name))
        .with_acls(entries.collect())
}

fn deleted(acl: &Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(acl.kind.code())
        .with_pattern_type(acl.pattern.code())
        .with_resource_name(text(&acl.name))
        .with_principal(text(&acl.principal))
        .with_host(text(acl.host.text()))
        .with_operation(acl.operation.code())
        .with_permission_type(acl.permission.code())
}
