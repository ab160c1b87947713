//! Chooses whose credentials sign requests to S3, in the order of AWS's own tools.

use std::sync::Arc;

use infermux_model::{Error, Result};
use object_store::StaticCredentialProvider;
use object_store::aws::{AwsCredential, AwsCredentialProvider};
use object_store::client::{HttpConnector, ReqwestConnector};

use super::process::Process;
use super::profiles::Profiles;
use super::role::{Authorization, Role};
use super::{ADVICE, builder, options, temporary};
use crate::credentials::{Environment, misconfigured};

const KEYS: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
const WEB_IDENTITY: [&str; 1] = ["AWS_WEB_IDENTITY_TOKEN_FILE"];
const CONTAINER: [&str; 2] = ["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"];
/// A profile's settings, and STS's names for them.
const ROLE_PARAMETERS: [(&str, &str); 3] =
    [("role_arn", "RoleArn"), ("external_id", "ExternalId"), ("duration_seconds", "DurationSeconds")];
const MAX_ROLES: usize = 16;

pub struct Identities<'a> {
    pub environment: &'a Environment,
    pub profiles: &'a Profiles,
    pub bucket: &'a str,
    pub region: &'a str,
}

impl Identities<'_> {
    /// `None` if nothing is given, which leaves the instance's role.
    pub fn given(&self, profile: &str) -> Result<Option<AwsCredentialProvider>> {
        let has = |names: &[&str]| self.environment.first(names).is_some();
        let is_role = self.profiles.get(profile, "role_arn").is_some();
        if has(&KEYS[..2]) || (!is_role && (has(&WEB_IDENTITY) || has(&CONTAINER))) {
            return self.of_variables(&[]).map(Some);
        }
        match self.of_profile(profile, 0)? {
            None if profile != "default" => Err(lacks_credentials(profile)),
            found => Ok(found),
        }
    }

    /// What `object_store` makes of the variables, less those `ignored`.
    pub fn of_variables(&self, ignored: &[&str]) -> Result<AwsCredentialProvider> {
        let mut environment = self.environment.clone();
        environment.0.retain(|name, _| !ignored.contains(&name.as_str()));
        let builder = builder(&environment, None)?.with_bucket_name(self.bucket).with_region(self.region);
        let store = builder.with_s3_express(false).build().map_err(|error| misconfigured(&error, ADVICE))?;
        Ok(store.credentials().clone())
    }

    /// `depth` counts the roles that are assumed with these credentials, one after another.
    fn of_profile(&self, profile: &str, depth: usize) -> Result<Option<AwsCredentialProvider>> {
        let setting = |name| self.profiles.get(profile, name);
        let keys = KEYS.map(|name| setting(name).map(String::from));
        // A profile may be its own source, and then its keys are meant.
        if setting("role_arn").is_some() && (depth == 0 || keys[0].is_none()) {
            return Ok(Some(temporary::provider(profile, self.role(profile, depth)?)));
        }
        Ok(match keys {
            [Some(key_id), Some(secret_key), token] => {
                Some(Arc::new(StaticCredentialProvider::new(AwsCredential { key_id, secret_key, token })))
            }
            [Some(_), None, _] => return Err(unusable(profile, "has no aws_secret_access_key")),
            _ => setting("credential_process")
                .map(|command| temporary::provider(profile, Process(command.into()))),
        })
    }

    fn role(&self, profile: &str, depth: usize) -> Result<Role> {
        let setting = |name| self.profiles.get(profile, name);
        if setting("mfa_serial").is_some() {
            return Err(unusable(profile, "has an mfa_serial, and a server cannot be asked for a code"));
        } else if depth >= MAX_ROLES {
            return Err(unusable(profile, "is in a loop of source_profile settings"));
        }
        let sources = ["web_identity_token_file", "source_profile", "credential_source"];
        let authorization = match sources.map(setting) {
            [Some(path), ..] => Authorization::TokenFile(path.into()),
            [_, Some(source), None] => Authorization::Signature(
                self.of_profile(source, depth + 1)?.ok_or_else(|| lacks_credentials(source))?,
            ),
            [_, None, Some(source)] => Authorization::Signature(self.of_source(profile, source)?),
            _ => return Err(unusable(profile, "needs one of source_profile and credential_source")),
        };
        let given =
            ROLE_PARAMETERS.iter().filter_map(|&(ours, theirs)| Some((theirs, setting(ours)?.into())));
        let session = ("RoleSessionName", setting("role_session_name").unwrap_or("infermux").into());

        let region = self.region;
        let suffix = if region.starts_with("cn-") { ".cn" } else { "" };
        let endpoint = self.environment.endpoint(&["AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL"], "https")?;
        let endpoint = endpoint.unwrap_or_else(|| format!("https://sts.{region}.amazonaws.com{suffix}"));
        let client = ReqwestConnector::default().connect(&options(self.environment, Some(&endpoint))?);
        let client = client.map_err(|error| misconfigured(&error, ADVICE))?;
        Ok(Role {
            client,
            endpoint,
            region: region.into(),
            parameters: given.chain([session]).collect(),
            authorization,
        })
    }

    fn of_source(&self, profile: &str, source: &str) -> Result<AwsCredentialProvider> {
        let has = |names: &[&str]| self.environment.first(names).is_some();
        let ignored = match &*source.to_ascii_lowercase() {
            "ecscontainer" if has(&CONTAINER) => WEB_IDENTITY.to_vec(),
            "ec2instancemetadata" if self.environment.flag("AWS_EC2_METADATA_DISABLED") != Some(true) => {
                [&WEB_IDENTITY[..], &CONTAINER].concat()
            }
            // Keys in the environment come before any profile, so `Environment` never has any.
            _ => return Err(unusable(profile, "has a credential_source that is unknown, or absent here")),
        };
        self.of_variables(&ignored)
    }
}

fn unusable(profile: &str, cause: &str) -> Error {
    Error::invalid(format!("the AWS profile '{profile}' {cause}"))
}

fn lacks_credentials(profile: &str) -> Error {
    unusable(profile, "has no access key, role or credential_process").with_hint(
        "for single sign-on, use a profile with \
         `credential_process = aws configure export-credentials --profile NAME --format process`",
    )
}
