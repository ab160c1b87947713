//! Assumes a profile's role, through the Security Token Service.

use std::path::PathBuf;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use http::header::CONTENT_TYPE;
use infermux_model::{Code, Error, Result};
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::client::{HttpClient, HttpRequest};
use serde::Deserialize;
use url::form_urlencoded::Serializer;

use super::temporary::{Issued, Issuer, MAX_ANSWER_BYTES};
use crate::faults;
use crate::source::PAGE_TIMEOUT;

const ADVICE: &str = "check its role_arn and source, the role's trust policy, and AWS_ENDPOINT_URL_STS";

pub struct Role {
    pub client: HttpClient,
    pub endpoint: String,
    pub region: String,
    /// The request's parameters, by STS's names.
    pub parameters: Vec<(&'static str, String)>,
    pub authorization: Authorization,
}

/// What authorises the request to assume a role.
pub enum Authorization {
    Signature(AwsCredentialProvider),
    /// Read each time, since it is rotated.
    TokenFile(PathBuf),
}

#[derive(Deserialize)]
struct Response {
    #[serde(rename = "AssumeRoleResult", alias = "AssumeRoleWithWebIdentityResult")]
    result: Assumed,
}

#[derive(Deserialize)]
struct Assumed {
    #[serde(rename = "Credentials")]
    credentials: Issued,
}

#[async_trait]
impl Issuer for Role {
    async fn issue(&self) -> Result<Issued> {
        let answer = tokio::time::timeout(PAGE_TIMEOUT, self.send(self.request().await?)).await;
        answer
            .unwrap_or_else(|_| Err(faults::stalled()))
            .map_err(|error| error.prefixed("in assuming its role, "))
    }
}

impl Role {
    async fn request(&self) -> Result<HttpRequest> {
        let (action, token) = match &self.authorization {
            Authorization::Signature(_) => ("AssumeRole", None),
            Authorization::TokenFile(path) => {
                let unreadable =
                    |cause| Error::invalid(format!("cannot read its web_identity_token_file: {cause}"));
                (
                    "AssumeRoleWithWebIdentity",
                    Some(tokio::fs::read_to_string(path).await.map_err(unreadable)?),
                )
            }
        };
        let form = Serializer::new(String::new())
            .extend_pairs([("Action", action), ("Version", "2011-06-15")])
            .extend_pairs(&self.parameters)
            .extend_pairs(token.iter().map(|token| ("WebIdentityToken", token.trim())))
            .finish();
        let request = http::Request::post(format!("{}/", self.endpoint));
        let request = request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form.into());
        let mut request =
            request.map_err(|_| Error::invalid("the endpoint of STS is not a URL").with_hint(ADVICE))?;
        if let Authorization::Signature(source) = &self.authorization {
            let credential = source.get_credential().await.map_err(|error| faults::of(&error, ADVICE))?;
            let signed =
                AwsAuthorizer::new(&credential, "sts", &self.region).try_authorize(&mut request, None);
            signed.map_err(|error| faults::of(&error, ADVICE))?;
        }
        Ok(request)
    }

    async fn send(&self, request: HttpRequest) -> Result<Issued> {
        let response = self.client.execute(request).await.map_err(|error| faults::of(&error, ADVICE))?;
        let (status, mut body) = (response.status(), Vec::new());
        let mut chunks = response.into_body().bytes_stream();
        while body.len() < MAX_ANSWER_BYTES
            && let Some(chunk) = chunks.try_next().await.map_err(|error| faults::of(&error, ADVICE))?
        {
            body.extend_from_slice(&chunk);
        }
        let text = String::from_utf8_lossy(&body);
        if !status.is_success() {
            let refusal = faults::refusal(status, faults::code_in(&text), ADVICE);
            // An endpoint that has no STS says nothing of whether the models are still there.
            let code = if refusal.code() == Code::NotFound { Code::PermissionDenied } else { refusal.code() };
            return Err(Error::new(code, refusal.message().replacen("the store", "STS", 1)).with_hint(ADVICE));
        }
        let strange = |_| Error::new(Code::Unavailable, "the answer is not STS's").with_hint(ADVICE);
        Ok(quick_xml::de::from_str::<Response>(&text).map_err(strange)?.result.credentials)
    }
}
