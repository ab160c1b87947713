//! Google Cloud Storage.

use std::path::Path;

use infermux_core::Result;
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};

use super::{Environment, client_options, misconfigured, retries};
use crate::bucket::Bucket;
use crate::transport::Connector;

const ADVICE: &str = "check GOOGLE_APPLICATION_CREDENTIALS; a public bucket needs GOOGLE_SKIP_SIGNATURE=true";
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
        .with_http_connector(Connector);
    builder = environment
        .settings("GOOGLE_")
        .fold(builder, |builder, (key, value)| builder.with_config(key, value));
    if let Some(endpoint) = &endpoint {
        builder = builder.with_config(GoogleConfigKey::BaseUrl, endpoint);
    }
    let login = |home| Path::new(home).join(".config/gcloud/application_default_credentials.json").exists();
    let has_key = environment.first(&KEYS).is_some() || environment.get("HOME").is_some_and(login);
    match environment.first(&TOKENS) {
        Some(token) => builder = builder.with_bearer_token(token),
        // Otherwise the instance's metadata service is asked.
        None if !has_key && (emulator.is_some() || environment.flag("NO_GCE_CHECK") == Some(true)) => {
            builder = builder.with_skip_signature(true)
        }
        None => {}
    }
    let store = builder.with_bucket_name(bucket).build().map_err(|error| misconfigured(&error, ADVICE))?;
    Ok(Bucket { store: Box::new(store), endpoint: endpoint.unwrap_or_default(), advice: ADVICE })
}
