//! S3, and the stores that speak its protocol.

use std::path::PathBuf;

use infermux_core::{Error, Result};
use object_store::Certificate;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};

use super::{Environment, client_options, misconfigured, retries};
use crate::bucket::Bucket;
use crate::transport::Connector;

const ADVICE: &str = "check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT_URL; \
                      a public bucket needs AWS_SKIP_SIGNATURE=true";
/// `S3_ENDPOINT` is TensorFlow's.
const ENDPOINTS: [&str; 4] = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT", "S3_ENDPOINT"];
/// With none of these, the instance's metadata service is asked.
const IDENTITIES: [&str; 4] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
];

pub fn connect(environment: Environment, endpoint: Option<String>, bucket: &str) -> Result<Bucket> {
    let builder = builder(environment, endpoint)?;
    let endpoint = builder.get_config_value(&AmazonS3ConfigKey::S3Endpoint).unwrap_or_default();
    let store = builder.with_bucket_name(bucket).build().map_err(|error| misconfigured(&error, ADVICE))?;
    Ok(Bucket { store: Box::new(store), endpoint, advice: ADVICE })
}

fn builder(mut environment: Environment, endpoint: Option<String>) -> Result<AmazonS3Builder> {
    apply_profile(&mut environment)?;
    let protocol = if environment.flag("S3_USE_HTTPS") == Some(false) { "http" } else { "https" };
    let endpoint = if endpoint.is_some() { endpoint } else { environment.endpoint(&ENDPOINTS, protocol)? };
    let mut options = client_options(endpoint.as_deref())
        .with_allow_invalid_certificates(environment.flag("S3_VERIFY_SSL") == Some(false));
    if let Some(path) = environment.get("AWS_CA_BUNDLE") {
        let bundle = std::fs::read(path).ok().and_then(|pem| Certificate::from_pem_bundle(&pem).ok());
        let bundle =
            bundle.ok_or_else(|| Error::invalid("AWS_CA_BUNDLE names no file of PEM certificates"))?;
        options = bundle.into_iter().fold(options, |options, root| options.with_root_certificate(root));
    }
    let mut builder = AmazonS3Builder::new()
        .with_client_options(options)
        .with_retry(retries())
        .with_http_connector(Connector);
    builder =
        environment.settings("AWS_").fold(builder, |builder, (key, value)| builder.with_config(key, value));
    if let Some(endpoint) = endpoint {
        builder = builder.with_config(AmazonS3ConfigKey::S3Endpoint, endpoint);
    }
    if let Some(region) = environment.first(&["AWS_REGION", "AWS_DEFAULT_REGION", "S3_REGION"]) {
        builder = builder.with_region(region);
    }
    let has_nobody = environment.flag("AWS_EC2_METADATA_DISABLED") == Some(true)
        && environment.first(&IDENTITIES).is_none();
    // The second is how KServe asks for it.
    if has_nobody || environment.flag("awsAnonymousCredential") == Some(true) {
        builder = builder.with_skip_signature(true);
    }
    Ok(builder)
}

/// Fills in what the variables leave open from the files that `aws configure` writes.
fn apply_profile(environment: &mut Environment) -> Result<()> {
    let profile = environment.get("AWS_PROFILE").unwrap_or("default");
    let read = |variable, name| {
        let usual = || Some(PathBuf::from(environment.get("HOME")?).join(".aws").join(name));
        let path = environment.get(variable).map(PathBuf::from).or_else(usual);
        path.and_then(|path| std::fs::read_to_string(path).ok()).unwrap_or_default()
    };
    let files = [read("AWS_SHARED_CREDENTIALS_FILE", "credentials"), read("AWS_CONFIG_FILE", "config")];
    let settings: Vec<_> = files.iter().flat_map(|text| section(text, profile)).collect();
    let setting = |name: &str| settings.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|it| it.1);
    if environment.first(&IDENTITIES).is_none() {
        if profile != "default" && setting("aws_access_key_id").is_none() {
            return Err(Error::invalid(format!("the AWS profile '{profile}' has no access key")).with_hint(
                "for a role or single sign-on, use `aws configure export-credentials --format env`",
            ));
        }
        for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"] {
            environment.supply(name, setting(name));
        }
    }
    environment.supply("AWS_DEFAULT_REGION", setting("region"));
    if environment.first(&ENDPOINTS).is_none() {
        environment.supply("AWS_ENDPOINT_URL", setting("endpoint_url"));
    }
    Ok(())
}

fn section<'a>(text: &'a str, profile: &str) -> Vec<(&'a str, &'a str)> {
    let is_heading = |line: &str| {
        let name = line.strip_prefix('[').and_then(|rest| Some(rest.split_once(']')?.0.trim()));
        name.is_some_and(|name| name.strip_prefix("profile ").unwrap_or(name).trim() == profile)
    };
    let lines =
        text.trim_start_matches('\u{feff}').lines().map(str::trim).skip_while(|line| !is_heading(line));
    let pairs =
        lines.skip(1).take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
    pairs.map(|(key, value)| (key.trim(), value.trim())).collect()
}

#[cfg(test)]
mod tests {
    use AmazonS3ConfigKey::{AccessKeyId, Region, S3Endpoint, SkipSignature, Token};

    use super::super::environment;
    use super::*;

    fn setting(variables: &[(&str, &str)], key: AmazonS3ConfigKey) -> Option<String> {
        builder(environment(variables), None).unwrap().get_config_value(&key)
    }

    #[test]
    fn reads_tensorflows_variables() {
        let variables = [("S3_ENDPOINT", "minio:9000"), ("S3_USE_HTTPS", "0"), ("S3_REGION", "eu-west-1")];
        assert_eq!(setting(&variables, S3Endpoint).unwrap(), "http://minio:9000");
        assert_eq!(setting(&variables[..1], S3Endpoint).unwrap(), "https://minio:9000");
        assert_eq!(setting(&variables, Region).unwrap(), "eu-west-1");
        assert_eq!(setting(&[("AWS_EC2_METADATA_DISABLED", "true")], SkipSignature).unwrap(), "true");
    }

    #[test]
    fn a_profile_gives_all_of_a_credential_or_none() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = "\u{feff}[default]\r\naws_access_key_id=no\r\n[ml]\r\n# aws_access_key_id = old\r\n\
                    aws_access_key_id = id\r\naws_session_token = a=\r\n[other]\r\nregion = no";
        std::fs::write(&file, text).unwrap();
        let path = ("AWS_SHARED_CREDENTIALS_FILE", file.path().to_str().unwrap());
        let variables = [path, ("AWS_PROFILE", "ml"), ("AWS_ACCESS_KEY_ID", "own")];
        let found = [AccessKeyId, Token, Region].map(|key| setting(&variables[..2], key));
        assert_eq!(found, [Some("id".into()), Some("a=".into()), None]);
        assert_eq!([AccessKeyId, Token].map(|key| setting(&variables, key)), [Some("own".into()), None]);
        assert!(builder(environment(&[path, ("AWS_PROFILE", "absent")]), None).is_err());
    }
}
