//! Azure Blob Storage.

use infermux_core::{Error, Result};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};

use super::{Environment, client_options, misconfigured, retries};
use crate::bucket::Bucket;
use crate::transport::Connector;

const ADVICE: &str = "check AZURE_STORAGE_ACCOUNT and AZURE_STORAGE_KEY, or AZURE_STORAGE_CONNECTION_STRING; \
                      a public container needs AZURE_SKIP_SIGNATURE=true";

pub fn connect(environment: Environment, account: Option<&str>, container: &str) -> Result<Bucket> {
    let builder = builder(environment, account)?.with_container_name(container);
    let parts = [AzureConfigKey::AccountName, AzureConfigKey::Endpoint];
    let endpoint = parts.map(|key| builder.get_config_value(&key).unwrap_or_default()).join(" ");
    let store = builder.build().map_err(|error| misconfigured(&error, ADVICE))?;
    Ok(Bucket { store: Box::new(store), endpoint, advice: ADVICE })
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

    let endpoint = environment.endpoint(&["AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT"], "https")?;
    let mut builder = MicrosoftAzureBuilder::new()
        .with_client_options(client_options(endpoint.as_deref()))
        .with_retry(retries())
        .with_http_connector(Connector);
    builder =
        environment.settings("AZURE_").fold(builder, |builder, (key, value)| builder.with_config(key, value));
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
