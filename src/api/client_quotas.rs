//! DescribeClientQuotas and AlterClientQuotas. An entity is a user, a client id or both, and a null name is the default.

use std::ops::RangeInclusive;

use kafka_protocol::messages::alter_client_quotas_request::EntryData;
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, DescribeClientQuotasRequest, DescribeClientQuotasResponse,
    alter_client_quotas_response as altered, describe_client_quotas_response as described,
};

use super::shapes::{text, verdict, without_repeats};
use super::{Access, Api, Call, Fatal};
use crate::controller::{Command, QuotaChange, Rejection};
use crate::env::Env;
use crate::metadata::{Image, QuotaEntity, QuotaKind, Scope};
use crate::protocol::output::Output;
use crate::shard::MAX_NAME_BYTES;
use crate::types::ErrorCode;

pub const VERSIONS: RangeInclusive<i16> = 0..=1;
const TYPES: [&str; 2] = ["user", "client-id"];
/// Kafka limits the rate of new connections by it. Tools ask for its quotas along with the others.
const ADDRESS: &str = "ip";
const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;

fn invalid(message: impl Into<String>) -> Rejection {
    Rejection::new(ErrorCode::InvalidRequest, message)
}

impl<E: Env> Api<E> {
    pub(super) async fn alter_client_quotas(
        &self,
        request: AlterClientQuotasRequest,
        access: &Access,
    ) -> AlterClientQuotasResponse {
        let parts = |entry: &EntryData| {
            let mut parts =
                Vec::from_iter(entry.entity.iter().map(|it| (it.entity_type.clone(), it.entity_name.clone())));
            parts.sort();
            parts
        };
        let entries = without_repeats(request.entries, parts);
        let commands = entries.iter().map(|(entry, unique)| {
            unique.clone()?;
            let (entity, limits) = (entity_of(entry)?, limits_of(entry)?);
            Ok(Command::SetQuotas(QuotaChange { entity, limits, validate_only: request.validate_only }))
        });
        let outcomes = self.run_commands(access, commands).await;
        let answers = entries.into_iter().zip(outcomes).map(|((entry, _), outcome)| {
            let (code, message) = verdict(&outcome);
            altered::EntryData::default().with_entity(echoed(entry)).with_error_code(code).with_error_message(message)
        });
        AlterClientQuotasResponse::default().with_entries(answers.collect())
    }

    pub(super) async fn describe_client_quotas(&self, call: Call) -> Result<Output, Fatal> {
        let (request, image): (DescribeClientQuotasRequest, _) = (call.decode()?, self.shard.view().image.clone());
        self.respond_sized(call, image.quotas.len(), move || {
            let entries = matching(&request, &image);
            let (code, message) = verdict(&entries);
            DescribeClientQuotasResponse::default()
                .with_error_code(code)
                .with_error_message(message)
                .with_entries(entries.ok())
        })
        .await
    }
}

pub(super) fn echoed(entry: EntryData) -> Vec<altered::EntityData> {
    let parts = entry.entity.into_iter();
    parts
        .map(|it| altered::EntityData::default().with_entity_type(it.entity_type).with_entity_name(it.entity_name))
        .collect()
}

fn entity_of(entry: &EntryData) -> Result<QuotaEntity, Rejection> {
    let mut scopes = [Scope::Absent, Scope::Absent];
    for part in &entry.entity {
        let unknown = || invalid(format!("Quotas are set on a user or a client-id, not on {:?}.", part.entity_type));
        let scope =
            &mut scopes[TYPES.iter().position(|&kind| part.entity_type.as_str() == kind).ok_or_else(unknown)?];
        *scope = match part.entity_name.as_deref() {
            _ if *scope != Scope::Absent => return Err(invalid("The entity names a type twice.")),
            // An earlier release could store one.
            Some("") if entry.ops.iter().any(|op| !op.remove) => return Err(invalid("A name is empty.")),
            Some(name) if name.len() > MAX_NAME_BYTES => {
                return Err(invalid(format!("A name has at most {MAX_NAME_BYTES} bytes.")));
            }
            Some(name) => Scope::Named(name.into()),
            None => Scope::Default,
        };
    }
    let [user, client] = scopes;
    (!entry.entity.is_empty()).then_some(QuotaEntity { user, client }).ok_or_else(|| invalid("The entity is empty."))
}

fn limits_of(entry: &EntryData) -> Result<Vec<(QuotaKind, Option<f64>)>, Rejection> {
    let mut limits = Vec::new();
    for op in &entry.ops {
        let Some(kind) = QuotaKind::ALL.into_iter().find(|kind| kind.key() == op.key.as_str()) else {
            return Err(invalid(format!("{:?} is none of {}.", op.key, QuotaKind::ALL.map(QuotaKind::key).join(", "))));
        };
        if limits.iter().any(|&(earlier, _)| earlier == kind) {
            return Err(invalid(format!("{} is changed more than once.", kind.key())));
        }
        limits.push((kind, (!op.remove).then_some(op.value)));
    }
    Ok(limits)
}

fn matching(request: &DescribeClientQuotasRequest, image: &Image) -> Result<Vec<described::EntryData>, Rejection> {
    let mut filters: [Option<&ComponentData>; 2] = [None, None];
    for component in &request.components {
        if !matches!((component.match_type, &component._match), (EXACT, Some(_)) | (DEFAULT | ANY, None)) {
            return Err(invalid("An exact match needs a name, and any other must have none."));
        }
        match TYPES.iter().position(|&kind| component.entity_type.as_str() == kind) {
            Some(at) if filters[at].replace(component).is_some() => {
                return Err(invalid("The filter names a type twice."));
            }
            Some(_) => {}
            None if component.entity_type.as_str() == ADDRESS && request.components.len() == 1 => return Ok(Vec::new()),
            None if [ADDRESS, ""].contains(&component.entity_type.as_str()) => {
                return Err(invalid(format!("{:?} goes with no other type of entity.", component.entity_type)));
            }
            None => {
                let message = format!("{:?} is no type of entity.", component.entity_type);
                return Err(Rejection::new(ErrorCode::UnsupportedVersion, message));
            }
        }
    }
    let passes = |(scope, filter): (&Scope, Option<&ComponentData>)| match (scope, filter) {
        (scope, None) => !request.strict || *scope == Scope::Absent,
        (Scope::Absent, Some(_)) => false,
        (Scope::Default, Some(filter)) => filter.match_type != EXACT,
        (Scope::Named(name), Some(filter)) => filter.match_type == ANY || filter._match.as_deref() == Some(name),
    };
    let part = |(scope, kind): (&Scope, &'static str)| {
        let name = if let Scope::Named(name) = scope { Some(text(name)) } else { None };
        (*scope != Scope::Absent)
            .then(|| described::EntityData::default().with_entity_type(kind.into()).with_entity_name(name))
    };
    let found =
        image.quotas.iter().filter(|(entity, _)| [&entity.user, &entity.client].into_iter().zip(filters).all(passes));
    let entries = found.map(|(entity, limits)| {
        let value = |kind: QuotaKind| {
            Some(described::ValueData::default().with_key(kind.key().into()).with_value(limits.get(kind)?))
        };
        described::EntryData::default()
            .with_entity([&entity.user, &entity.client].into_iter().zip(TYPES).filter_map(part).collect())
            .with_values(QuotaKind::ALL.into_iter().filter_map(value).collect())
    });
    Ok(entries.collect())
}
