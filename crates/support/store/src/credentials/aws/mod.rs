//! S3, and the stores that speak its protocol.

mod identity;
mod process;
mod profiles;
mod role;
mod temporary;

use std::sync::Arc;

use infermux_model::{Error, Result};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::{Certificate, ClientOptions};

use self::identity::Identities;
use self::profiles::Profiles;
use super::{Environment, client_options, misconfigured, retries};
use crate::bucket::{Access, Bucket, Client};
use crate::transport::{Connector, NamedRegion, is_region};

const ADVICE: &str =
    "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, and AWS_ENDPOINT_URL";
/// `S3_ENDPOINT` is TensorFlow's.
const ENDPOINTS: [&str; 4] = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT", "S3_ENDPOINT"];
/// Triton and boto3 read the first, and TensorFlow the others.
const REGIONS: [&str; 3] = ["AWS_DEFAULT_REGION", "AWS_REGION", "S3_REGION"];

/// `in_url` is the endpoint that the URL names.
pub fn connect(mut environment: Environment, in_url: Option<String>, bucket: &str) -> Result<Bucket> {
    let profiles = Profiles::read(&environment);
    let profile = environment.get("AWS_PROFILE").unwrap_or("default").to_owned();
    if environment.first(&ENDPOINTS).is_none() {
        environment.supply("AWS_ENDPOINT_URL", profiles.get(&profile, "endpoint_url"));
    }
    let endpoint = if in_url.is_some() { in_url } else { endpoint(&environment)? };
    let first_region =
        environment.first(&REGIONS).or(profiles.get(&profile, "region")).unwrap_or("us-east-1");
    if !first_region.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Error::invalid("the region is not a name like eu-west-1")
            .with_hint("check AWS_DEFAULT_REGION, AWS_REGION and the profile's region"));
    }

    let identities =
        Identities { environment: &environment, profiles: &profiles, bucket, region: first_region };
    // The second is how KServe asks for it.
    let is_anonymous = ["AWS_SKIP_SIGNATURE", "awsAnonymousCredential"].map(|name| environment.flag(name));
    let given = if is_anonymous.contains(&Some(true)) { None } else { identities.given(&profile)? };
    let has_nobody = is_anonymous.contains(&Some(true))
        || (given.is_none() && environment.flag("AWS_EC2_METADATA_DISABLED") == Some(true));
    let access = Access { is_unsigned: given.is_none() && !has_nobody, region: Some(first_region.into()) };
    let credentials = given.map_or_else(|| identities.of_variables(&[]), Ok)?;

    let named_region = NamedRegion::default();
    let builder = builder(&environment, endpoint.as_deref())?
        .with_http_connector(Connector(named_region.clone()))
        .with_credentials(credentials)
        .with_bucket_name(bucket);
    let (first_region, first_endpoint) = (first_region.to_owned(), endpoint.clone().unwrap_or_default());
    let client = Client::new(access, named_region, move |access| {
        let region = access.region.as_ref().unwrap_or(&first_region);
        let mut builder =
            builder.clone().with_region(region).with_skip_signature(has_nobody || access.is_unsigned);
        if *region != first_region
            && let Some(moved) = endpoint.as_deref().and_then(|endpoint| in_region(endpoint, region))
        {
            builder = builder.with_config(AmazonS3ConfigKey::S3Endpoint, moved);
        }
        Ok(Arc::new(builder.build().map_err(|error| misconfigured(&error, ADVICE))?))
    })?;
    Ok(Bucket { client, endpoint: first_endpoint, advice: ADVICE })
}

fn endpoint(environment: &Environment) -> Result<Option<String>> {
    let protocol = if environment.flag("S3_USE_HTTPS") == Some(false) { "http" } else { "https" };
    environment.endpoint(&ENDPOINTS, protocol)
}

/// Amazon's own endpoints each serve one region, and KServe names one even for a bucket elsewhere.
fn in_region(endpoint: &str, region: &str) -> Option<String> {
    let (protocol, host) = endpoint.split_once("://")?;
    let old = host.trim_end_matches(":443").strip_prefix("s3")?.strip_suffix(".amazonaws.com")?;
    (old.is_empty() || old.strip_prefix('.').is_some_and(is_region))
        .then(|| format!("{protocol}://s3.{region}.amazonaws.com"))
}

fn builder(environment: &Environment, endpoint: Option<&str>) -> Result<AmazonS3Builder> {
    let builder =
        AmazonS3Builder::new().with_client_options(options(environment, endpoint)?).with_retry(retries());
    let builder =
        environment.settings("AWS_").fold(builder, |builder, (key, value)| builder.with_config(key, value));
    Ok(endpoint
        .into_iter()
        .fold(builder, |builder, url| builder.with_config(AmazonS3ConfigKey::S3Endpoint, url)))
}

fn options(environment: &Environment, endpoint: Option<&str>) -> Result<ClientOptions> {
    let options = client_options(endpoint)
        .with_allow_invalid_certificates(environment.flag("S3_VERIFY_SSL") == Some(false));
    let Some(path) = environment.get("AWS_CA_BUNDLE") else { return Ok(options) };
    let bundle = std::fs::read(path).ok().and_then(|pem| Certificate::from_pem_bundle(&pem).ok());
    let bundle = bundle.ok_or_else(|| Error::invalid("AWS_CA_BUNDLE names no file of PEM certificates"))?;
    Ok(bundle.into_iter().fold(options, ClientOptions::with_root_certificate))
}

#[cfg(test)]
mod tests {
    use super::super::environment;
    use super::*;

    #[test]
    fn reads_tensorflows_variables() {
        let variables = [("S3_ENDPOINT", "minio:9000"), ("S3_USE_HTTPS", "0")];
        assert_eq!(endpoint(&environment(&variables)).unwrap().unwrap(), "http://minio:9000");
        assert_eq!(endpoint(&environment(&variables[..1])).unwrap().unwrap(), "https://minio:9000");
    }

    #[test]
    fn only_amazons_own_endpoints_move_with_the_region() {
        for own in ["https://s3.amazonaws.com", "https://s3.us-east-1.amazonaws.com:443"] {
            assert_eq!(in_region(own, "eu-west-1").unwrap(), "https://s3.eu-west-1.amazonaws.com");
        }
        for other in ["http://s3.example:9000", "https://s3-fips.us-east-1.amazonaws.com"] {
            assert_eq!(in_region(other, "eu-west-1"), None);
        }
    }

    #[test]
    fn a_profile_has_only_its_own_settings() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = "\u{feff}[default]\r\naws_access_key_id=no\r\n[ml]\r\n# aws_access_key_id = old\r\n\
                    aws_access_key_id = id\r\naws_session_token = a=\r\n[other]\r\nregion = no";
        std::fs::write(&file, text).unwrap();
        let profiles =
            Profiles::read(&environment(&[("AWS_SHARED_CREDENTIALS_FILE", file.path().to_str().unwrap())]));
        let found = ["AWS_ACCESS_KEY_ID", "aws_session_token", "region"].map(|name| profiles.get("ml", name));
        assert_eq!(found, [Some("id"), Some("a="), None]);
    }
}
