//! Azure Blob Storage.

use std::sync::Arc;

use infermux_model::{Error, Result};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};

use super::{Environment, client_options, misconfigured, retries};
use crate::bucket::{Access, Bucket, Client};
use crate::transport::{Connector, NamedRegion};

const ADVICE: &str = "check AZURE_STORAGE_ACCOUNT and AZURE_STORAGE_KEY, or AZURE_STORAGE_CONNECTION_STRING";
/// Triton's. An identity that it names comes before any key.
const AUTH_TYPE: &str = "AZURE_STORAGE_AUTH_TYPE";
/// Any of these says whose credentials to use.
const IDENTITIES: [AzureConfigKey; 8] = [
    AzureConfigKey::AccessKey,
    AzureConfigKey::SasKey,
    AzureConfigKey::Token,
    AzureConfigKey::ClientId,
    AzureConfigKey::ObjectId,
    AzureConfigKey::MsiResourceId,
    AzureConfigKey::CredentialType,
    AzureConfigKey::FabricSessionToken,
];

pub fn connect(environment: Environment, account: Option<&str>, container: &str) -> Result<Bucket> {
    if environment.get(AUTH_TYPE).is_some_and(|kind| kind != "key") && !names_identity(&environment) {
        tracing::warn!("{AUTH_TYPE} (auth_type) is ignored; hint: give key, managed_identity or default");
    }
    let has_nobody = environment.flag("AZURE_SKIP_SIGNATURE") == Some(true);
    let names_identity =
        names_identity(&environment) || environment.flag("AZURE_USE_AZURE_CLI") == Some(true);
    let builder = builder(environment, account)?.with_container_name(container);
    let setting = |key: AzureConfigKey| builder.get_config_value(&key);
    let endpoint =
        [AzureConfigKey::AccountName, AzureConfigKey::Endpoint].map(|key| setting(key).unwrap_or_default());
    let is_given = names_identity || IDENTITIES.into_iter().any(|key| setting(key).is_some());
    let access = Access { is_unsigned: !is_given && !has_nobody, region: None };
    let client = Client::new(access, NamedRegion::default(), move |access| {
        let store = builder.clone().with_skip_signature(has_nobody || access.is_unsigned).build();
        Ok(Arc::new(store.map_err(|error| misconfigured(&error, ADVICE))?))
    })?;
    Ok(Bucket { client, endpoint: endpoint.join(" "), advice: ADVICE })
}

fn names_identity(environment: &Environment) -> bool {
    matches!(environment.get(AUTH_TYPE), Some("managed_identity" | "default"))
}

fn builder(mut environment: Environment, account: Option<&str>) -> Result<MicrosoftAzureBuilder> {
    let connection = environment.get("AZURE_STORAGE_CONNECTION_STRING").unwrap_or_default().to_owned();
    let field = |name: &str| {
        let mut fields = connection.split(';').filter_map(|field| field.split_once('='));
        fields.find(|(key, _)| key.trim().eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
    };
    let named = environment.first(&["AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME"]);
    let account = account.or(named).or(field("AccountName")).map(String::from);
    let key = environment.get("AZURE_STORAGE_KEY").map(String::from);
    environment.supply("AZURE_STORAGE_ACCOUNT_KEY", key.as_deref());
    // Its endpoint is one account's, so another's URL must not be read from there.
    if field("AccountName").is_none_or(|name| Some(name) == account.as_deref()) {
        let in_cloud = (account.as_ref().zip(field("EndpointSuffix")))
            .map(|(account, suffix)| format!("{account}.blob.{suffix}"));
        environment.supply("AZURE_STORAGE_ACCOUNT_KEY", field("AccountKey"));
        environment.supply("AZURE_STORAGE_SAS_TOKEN", field("SharedAccessSignature"));
        environment.supply("AZURE_STORAGE_USE_EMULATOR", field("UseDevelopmentStorage"));
        environment.supply("AZURE_STORAGE_ENDPOINT", field("BlobEndpoint").or(in_cloud.as_deref()));
    }
    // On Kubernetes a managed identity is reached through a federated token.
    if environment.get(AUTH_TYPE) == Some("managed_identity")
        && environment.get("AZURE_FEDERATED_TOKEN_FILE").is_none()
    {
        environment.supply("AZURE_CREDENTIAL_TYPE", Some("managed_identity"));
    }

    let endpoint = environment.endpoint(&["AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT"], "https")?;
    let mut builder = MicrosoftAzureBuilder::new()
        .with_client_options(client_options(endpoint.as_deref()))
        .with_retry(retries())
        .with_http_connector(Connector::default());
    let ignores_keys = names_identity(&environment);
    builder = (environment.settings::<AzureConfigKey>("AZURE_"))
        .filter(|(key, _)| {
            !(ignores_keys && matches!(key, AzureConfigKey::AccessKey | AzureConfigKey::SasKey))
        })
        .fold(builder, |builder, (key, value)| builder.with_config(key, value));
    if let Some(identity) = environment.get("IDENTITY_ENDPOINT") {
        builder = builder.with_msi_endpoint(identity);
    }
    // A signature needs no account, but the client wants one.
    let from_host = || Some(endpoint.as_ref()?.split_once("://")?.1.split_once(".blob.")?.0.to_owned());
    match account.or_else(from_host) {
        Some(account) => builder = builder.with_account(account),
        None if environment.flag("AZURE_STORAGE_USE_EMULATOR") == Some(true) => {}
        None => {
            return Err(Error::invalid("no storage account is named")
                .with_hint("set AZURE_STORAGE_ACCOUNT, or write as://ACCOUNT/CONTAINER/PATH"));
        }
    }
    Ok(endpoint.into_iter().fold(builder, MicrosoftAzureBuilder::with_endpoint))
}

#[cfg(test)]
mod tests {
    use object_store::azure::AzureConfigKey::{AccessKey, AccountName, Endpoint};

    use super::super::environment;
    use super::*;

    #[test]
    fn a_connection_string_serves_its_own_account_only() {
        let text = "DefaultEndpointsProtocol=https;AccountName=me;AccountKey=a2V5==;EndpointSuffix=example";
        let settings = |account| {
            let builder =
                builder(environment(&[("AZURE_STORAGE_CONNECTION_STRING", text)]), account).unwrap();
            [AccountName, AccessKey, Endpoint].map(|key| builder.get_config_value(&key).unwrap_or_default())
        };
        assert_eq!(settings(None), ["me", "a2V5==", "https://me.blob.example"]);
        assert_eq!(settings(Some("other")), ["other", "", ""]);
    }
}
