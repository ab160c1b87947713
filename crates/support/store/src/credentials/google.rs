//! Google Cloud Storage.

use std::path::Path;
use std::sync::Arc;

use infermux_model::Result;
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};

use super::{Environment, client_options, misconfigured, retries};
use crate::bucket::{Access, Bucket, Client};
use crate::transport::{Connector, NamedRegion};

const ADVICE: &str = "check GOOGLE_APPLICATION_CREDENTIALS";
/// The last is TensorFlow's.
const TOKENS: [&str; 3] =
    ["GOOGLE_BEARER_TOKEN", "GOOGLE_OAUTH_ACCESS_TOKEN", "GOOGLE_AUTH_TOKEN_FOR_TESTING"];
const KEYS: [&str; 4] = [
    "GOOGLE_APPLICATION_CREDENTIALS",
    "GOOGLE_SERVICE_ACCOUNT",
    "GOOGLE_SERVICE_ACCOUNT_PATH",
    "GOOGLE_SERVICE_ACCOUNT_KEY",
];

pub fn connect(environment: &Environment, bucket: &str) -> Result<Bucket> {
    let emulator = environment.endpoint(&["STORAGE_EMULATOR_HOST"], "http")?;
    let endpoint = environment.endpoint(&["GOOGLE_BASE_URL"], "https")?.or(emulator.clone());
    let mut builder = GoogleCloudStorageBuilder::new()
        .with_client_options(client_options(endpoint.as_deref()))
        .with_retry(retries())
        .with_http_connector(Connector::default());
    builder = environment
        .settings("GOOGLE_")
        .fold(builder, |builder, (key, value)| builder.with_config(key, value));
    if let Some(endpoint) = &endpoint {
        builder = builder.with_config(GoogleConfigKey::BaseUrl, endpoint);
    }
    let login = |home| Path::new(home).join(".config/gcloud/application_default_credentials.json").exists();
    let has_key = environment.first(&KEYS).is_some() || environment.get("HOME").is_some_and(login);
    let token = environment.first(&TOKENS);
    let is_given = has_key || token.is_some();
    let has_nobody = environment.flag("GOOGLE_SKIP_SIGNATURE") == Some(true)
        || (!is_given && (emulator.is_some() || environment.flag("NO_GCE_CHECK") == Some(true)));
    let builder = token
        .into_iter()
        .fold(builder, GoogleCloudStorageBuilder::with_bearer_token)
        .with_bucket_name(bucket);
    let access = Access { is_unsigned: !is_given && !has_nobody, region: None };
    let client = Client::new(access, NamedRegion::default(), move |access| {
        let store = builder.clone().with_skip_signature(has_nobody || access.is_unsigned).build();
        Ok(Arc::new(store.map_err(|error| misconfigured(&error, ADVICE))?))
    })?;
    Ok(Bucket { client, endpoint: endpoint.unwrap_or_default(), advice: ADVICE })
}
