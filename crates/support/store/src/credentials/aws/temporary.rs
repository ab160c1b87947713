//! AWS credentials that expire, and are fetched again before they do.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use chrono::DateTime;
use infermux_model::{Error, Result};
use object_store::CredentialProvider;
use object_store::aws::{AwsCredential, AwsCredentialProvider};
use serde::Deserialize;
use tokio::sync::Mutex;

const RENEWAL_MARGIN: Duration = Duration::from_secs(300);
/// The least time between renewals of credentials that still work.
const RENEWAL_PAUSE: Duration = Duration::from_secs(10);
pub const MAX_ANSWER_BYTES: usize = 1 << 20;

/// As both STS and a `credential_process` give them.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Issued {
    access_key_id: String,
    secret_access_key: String,
    session_token: Option<String>,
    expiration: Option<String>,
}

#[async_trait]
pub trait Issuer: Send + Sync + 'static {
    async fn issue(&self) -> Result<Issued>;
}

struct Temporary<T> {
    issuer: T,
    profile: String,
    held: Mutex<Option<Held>>,
}

struct Held {
    credential: Arc<AwsCredential>,
    expires: Option<SystemTime>,
    asked: SystemTime,
}

pub fn provider(profile: &str, issuer: impl Issuer) -> AwsCredentialProvider {
    Arc::new(Temporary { issuer, profile: profile.into(), held: Mutex::default() })
}

impl Held {
    fn new(issued: Issued, now: SystemTime) -> Result<Self> {
        let Issued { access_key_id: key_id, secret_access_key: secret_key, session_token, expiration } =
            issued;
        let token = session_token.filter(|token| !token.is_empty());
        // The signer panics on what no header can hold.
        if !token.iter().chain([&key_id]).all(|text| text.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(Error::invalid("its key or token is not plain text"));
        }
        let expires = expiration.map(|text| DateTime::parse_from_rfc3339(&text).map(SystemTime::from));
        let expires =
            expires.transpose().map_err(|_| Error::invalid("its Expiration is not an RFC 3339 time"))?;
        Ok(Self { credential: Arc::new(AwsCredential { key_id, secret_key, token }), expires, asked: now })
    }

    fn works_at(&self, time: SystemTime) -> bool {
        self.expires.is_none_or(|expires| time < expires)
    }

    fn is_due(&self, now: SystemTime) -> bool {
        !self.works_at(now) || (!self.works_at(now + RENEWAL_MARGIN) && now >= self.asked + RENEWAL_PAUSE)
    }
}

#[async_trait]
impl<T: Issuer> CredentialProvider for Temporary<T> {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut held = self.held.lock().await;
        if let Some(held) = held.as_ref().filter(|held| !held.is_due(SystemTime::now())) {
            return Ok(held.credential.clone());
        }
        let issued = self.issuer.issue().await;
        let now = SystemTime::now();
        let new = match (issued.and_then(|issued| Held::new(issued, now)), held.take()) {
            (Ok(new), _) => new,
            (Err(_), Some(old)) if old.works_at(now) => Held { asked: now, ..old },
            (Err(error), _) => {
                let error =
                    error.prefixed(format_args!("the AWS profile '{}' gives no credentials: ", self.profile));
                return Err(object_store::Error::Generic { store: "S3", source: Box::new(error) });
            }
        };
        Ok(held.insert(new).credential.clone())
    }
}

impl<T> fmt::Debug for Temporary<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the credentials of profile {}", self.profile)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held(token: &str, expiration: Option<&str>) -> Result<Held> {
        let (access_key_id, secret_access_key) = ("id".into(), "secret".into());
        let (session_token, expiration) = (Some(token.into()), expiration.map(String::from));
        Held::new(
            Issued { access_key_id, secret_access_key, session_token, expiration },
            SystemTime::UNIX_EPOCH,
        )
    }

    #[test]
    fn credentials_are_renewed_before_they_expire_but_not_at_every_request() {
        let is_due = |expiration, seconds| {
            held("token", expiration).unwrap().is_due(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds))
        };
        let [hour, minute] = ["1970-01-01T02:00:00+01:00", "1970-01-01T00:01:00Z"].map(Some);
        assert!(!is_due(hour, 3299) && is_due(hour, 3300));
        assert!(!is_due(minute, 9) && is_due(minute, 10));
        assert!(!is_due(None, 1 << 30));
        assert!(held("a\nb", None).is_err() && held("token", Some("soon")).is_err());
    }
}
