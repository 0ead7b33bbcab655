//! DescribeClientQuotas and AlterClientQuotas. An entity is a user, a client id or both, and a null name is the default.

use kafka_protocol::messages::alter_client_quotas_request::EntryData;
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, DescribeClientQuotasRequest, DescribeClientQuotasResponse,
    alter_client_quotas_response as altered, describe_client_quotas_response as described,
};

use super::convert::{invalid, text, without_repeats};
use super::prelude::*;
use crate::controller::{Command, QuotaChange, Rejection};
use crate::metadata::{Image, QuotaEntity, QuotaKind, Scope};
use crate::shard::MAX_NAME_BYTES;

const TYPES: [&str; 2] = ["user", "client-id"];
/// Kafka limits the rate of new connections by it. Tools ask for its quotas along with the others.
const ADDRESS: &str = "ip";
const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;

impl Handler for DescribeClientQuotasRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;
    const SHAPE: Shape = shape! { components: [{ entity_type: string, match_type: i8, match: string }], strict: bool };
    const RULE: Rule = Rule::Cluster(Operation::DescribeConfigs);

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, _: &Access) -> Result<Output, Fatal> {
        let (request, image): (Self, _) = (call.decode()?, api.shard.view().image.clone());
        api.respond_sized(call, image.quotas.len(), move || {
            let entries = matching(&request, &image);
            answer_for!(DescribeClientQuotasResponse, &entries).with_entries(entries.ok())
        })
        .await
    }

    fn refusal(_: &Call, code: i16, message: Option<StrBytes>) -> Result<Self::Response, Fatal> {
        Ok(DescribeClientQuotasResponse::default().with_error_code(code).with_error_message(message).with_entries(None))
    }
}

impl_answer! { DescribeClientQuotasResponse, errors: error_code }

impl Handler for AlterClientQuotasRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;
    const SHAPE: Shape = shape! {
        entries: [{
            entity: [{ entity_type: string, entity_name: string }],
            ops: [{ key: string, value: f64, remove: bool }],
        }],
        validate_only: bool,
    };
    const RULE: Rule = Rule::Cluster(Operation::AlterConfigs);

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let request: Self = call.decode()?;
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
        let outcomes = api.run_commands(access, commands).await;
        let answers = entries.into_iter().zip(outcomes);
        let answers = answers.map(|((entry, _), it)| answer_for!(altered::EntryData, &it).with_entity(echoed(entry)));
        call.answer(AlterClientQuotasResponse::default().with_entries(answers.collect()))
    }

    fn refusal(call: &Call, code: i16, message: Option<StrBytes>) -> Result<Self::Response, Fatal> {
        let refused = altered::EntryData::default().with_error_code(code).with_error_message(message);
        let entries =
            call.decode::<Self>()?.entries.into_iter().map(|entry| refused.clone().with_entity(echoed(entry)));
        Ok(AlterClientQuotasResponse::default().with_entries(entries.collect()))
    }
}

impl_answer! { AlterClientQuotasResponse, errors: entries.error_code }

fn echoed(entry: EntryData) -> Vec<altered::EntityData> {
    let part = |kind, name| altered::EntityData::default().with_entity_type(kind).with_entity_name(name);
    entry.entity.into_iter().map(|it| part(it.entity_type, it.entity_name)).collect()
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
