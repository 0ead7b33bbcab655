//! DescribeUserScramCredentials and AlterUserScramCredentials. As in Kafka, a request changes a user at most once.

use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse, DescribeUserScramCredentialsRequest,
    DescribeUserScramCredentialsResponse,
};

use super::convert::{text, without_repeats};
use super::group::distinct;
use super::prelude::*;
use crate::controller::{Command, CredentialChange, Rejection};
use crate::metadata::Image;
use crate::security::scram::{Credential, Mechanism};

impl Handler for DescribeUserScramCredentialsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const SHAPE: Shape = shape! { users: [{ name: string }] };
    const RULE: Rule = Rule::Cluster(Operation::Describe);

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, _: &Access) -> Result<Output, Fatal> {
        let request: Self = call.decode()?;
        let (named, image) = (request.users.unwrap_or_default(), api.shard.view().image.clone());
        let entries = if named.is_empty() { image.users.credentials.len() } else { named.len() };
        api.respond_sized(call, entries, move || {
            let users = match named.is_empty() {
                true => image.users.credentials.keys().map(|user| text(user)).collect(),
                false => named.into_iter().map(|user| user.name).collect(),
            };
            let users = without_repeats(users, StrBytes::clone).into_iter();
            let results = users.map(|(user, unique)| describe(&image, user, unique));
            DescribeUserScramCredentialsResponse::default().with_error_message(None).with_results(results.collect())
        })
        .await
    }
}

impl_answer! { DescribeUserScramCredentialsResponse, message: error_message, errors: error_code, results.error_code }

impl Handler for AlterUserScramCredentialsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const SHAPE: Shape = shape! {
        deletions: [{ name: string, mechanism: i8 }],
        upsertions: [{ name: string, mechanism: i8, iterations: i32, salt: bytes, salted_password: bytes }],
    };
    const RULE: Rule = Rule::Cluster(Operation::Alter);

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let request: Self = call.decode()?;
        let deletions = request.deletions.iter().map(|it| (&it.name, it.mechanism, None));
        let upsertions = request.upsertions.iter().map(|it| (&it.name, it.mechanism, Some(it)));
        let changes = without_repeats(deletions.chain(upsertions).collect(), |&(user, ..)| user);
        let commands = changes.iter().map(|&((user, mechanism, upsertion), ref unique)| {
            unique.clone().map_err(as_duplicate)?;
            let unknown = || Rejection::new(ErrorCode::UnsupportedSaslMechanism, "No SCRAM mechanism has this number.");
            let mechanism = Mechanism::from_code(mechanism).ok_or_else(unknown)?;
            let credential = upsertion.map(|upsertion| credential_of(mechanism, upsertion)).transpose()?;
            Ok(Command::SetCredential(CredentialChange { user: user.as_str().into(), mechanism, credential }))
        });
        let outcomes = api.run_commands(access, commands).await;
        let results = changes.iter().zip(outcomes).map(|(&((user, ..), _), outcome)| {
            answer_for!(AlterUserScramCredentialsResult, &outcome).with_user(user.clone())
        });
        call.answer(AlterUserScramCredentialsResponse::default().with_results(results.collect()))
    }

    fn refusal(call: &Call, code: i16, message: Option<StrBytes>) -> Result<Self::Response, Fatal> {
        let Self { deletions, upsertions, .. } = call.decode()?;
        let users = deletions.into_iter().map(|it| it.name).chain(upsertions.into_iter().map(|it| it.name));
        let refused = AlterUserScramCredentialsResult::default().with_error_code(code).with_error_message(message);
        let results = distinct(users.collect()).into_iter().map(|user| refused.clone().with_user(user));
        Ok(AlterUserScramCredentialsResponse::default().with_results(results.collect()))
    }
}

impl_answer! { AlterUserScramCredentialsResponse, errors: results.error_code }

fn as_duplicate(repeated: Rejection) -> Rejection {
    Rejection { code: ErrorCode::DuplicateResource, ..repeated }
}

fn credential_of(mechanism: Mechanism, upsertion: &ScramCredentialUpsertion) -> Result<Credential, Rejection> {
    let ScramCredentialUpsertion { salted_password, salt, iterations, .. } = upsertion;
    if salted_password.len() != mechanism.key_len() {
        let message = format!("A salted password for {} has {} bytes.", mechanism.name(), mechanism.key_len());
        return Err(Rejection::new(ErrorCode::UnacceptableCredential, message));
    }
    Ok(Credential::from_salted_password(mechanism, salted_password, salt, *iterations))
}

fn describe(image: &Image, user: StrBytes, unique: Result<(), Rejection>) -> DescribeUserScramCredentialsResult {
    let unknown = || Rejection::new(ErrorCode::ResourceNotFound, "The user has no credential.");
    let found = unique.map_err(as_duplicate).and_then(|()| image.users.credentials.get(&*user).ok_or_else(unknown));
    let result = answer_for!(DescribeUserScramCredentialsResult, &found).with_user(user);
    let infos = found.into_iter().flat_map(|all| all.iter()).map(|(mechanism, credential)| {
        CredentialInfo::default().with_mechanism(mechanism.code()).with_iterations(credential.iterations)
    });
    result.with_credential_infos(infos.collect())
}
