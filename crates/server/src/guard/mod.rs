//! Applies the access rules to a request: reads its key, checks its origin and host, and words the refusal.

pub mod hosts;
mod origin;

use std::sync::Arc;

use http::header::{ACCESS_CONTROL_ALLOW_ORIGIN, AUTHORIZATION, ORIGIN, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderName, HeaderValue};
use infermux_engine::access::{Key, KeyEntry, Keys, Refusal, Restrictions, Scope};
use infermux_engine::{Code, Error};
use infermux_web::cors::{Cors, CorsSettings};
use infermux_web::{Access, Client, Request, Response, grpc};

use self::hosts::Hosts;
use crate::KeyViews;

const API_KEY: HeaderName = HeaderName::from_static("x-api-key");
const EXPOSED_HEADERS: [&str; 3] = ["Inference-Header-Content-Length", "Retry-After", "X-Request-Id"];

#[derive(Default)]
pub struct Guard {
    /// Without them, no request needs a key.
    pub keys: Option<Arc<Keys<KeyViews>>>,
    pub http_restrictions: Restrictions,
    pub grpc_restrictions: Restrictions,
    pub hosts: Hosts,
    cors: Option<Cors>,
    /// The origins whose pages may use admin routes. `*` is never among them.
    trusted_origins: Vec<String>,
}

impl Guard {
    pub fn allow_origins(&mut self, origins: &[String]) {
        self.trusted_origins = origins.iter().filter(|origin| *origin != "*").cloned().collect();
        self.cors = (!origins.is_empty()).then(|| {
            Cors::new(CorsSettings {
                origins: origins.to_vec(),
                methods: vec!["*".into()],
                headers: vec!["*".into()],
                exposed: EXPOSED_HEADERS.map(String::from).into(),
                max_age: 600,
                ..CorsSettings::default()
            })
        });
    }

    /// Whether no route demands a key or a secret.
    pub fn is_open(&self) -> bool {
        self.keys.is_none() && self.http_restrictions.is_empty() && self.grpc_restrictions.is_empty()
    }

    /// False for every request to an open server, unless a web page made it.
    pub(crate) fn has_checks(&self, request: &Request) -> bool {
        !self.is_open() || origin::of(request.method(), request.headers()).is_some()
    }

    /// Whether a request calls the server by a name that may be a site's. A client that
    /// asked for `tls_name` in its handshake has been shown a certificate, which a site could not forge.
    pub(crate) fn is_foreign_host(&self, request: &Request, tls_name: Option<&str>) -> bool {
        let name = host_name(request);
        self.keys.is_none()
            && !self.hosts.knows(name)
            && !tls_name.is_some_and(|own| name.eq_ignore_ascii_case(own.as_bytes()))
    }

    /// The key that a request shows. Its header is taken out, so that no model sees the secret.
    pub(crate) fn identify(&self, headers: &mut HeaderMap) -> Option<Arc<KeyEntry<KeyViews>>> {
        let keys = self.keys.as_ref()?;
        let mut found = None;
        for name in [API_KEY, AUTHORIZATION] {
            let shown = headers.get(&name).map(HeaderValue::as_bytes);
            let secret = if name == AUTHORIZATION { shown.and_then(bearer) } else { shown };
            if let Some(entry) = secret.and_then(|secret| keys.find(secret)) {
                // A restriction may need the same header. `check_restrictions` then removes it.
                if !self.restricted_names().any(|restricted| restricted == name) {
                    headers.remove(name);
                }
                found = found.or(Some(entry));
            }
        }
        found
    }

    /// `route_allows` is the route's own CORS setting, asked about an origin.
    pub(crate) fn admit(
        &self,
        request: &mut Request,
        access: &Access<'_>,
        key: Option<&Key>,
        client: Client,
        route_allows: impl FnOnce(&str) -> bool,
    ) -> Result<(), Refusal> {
        // With keys the origin needs no check, since no browser adds a key by itself.
        if self.keys.is_none() {
            self.check_origin(request, access.operation.scope() == Scope::Admin, client, route_allows)?;
        }
        self.check_restrictions(request.headers_mut(), access)?;
        match (access.operation.scope(), key) {
            (Scope::Open, _) => Ok(()),
            (_, Some(key)) => {
                access.model.map_or(Ok(()), |model| key.authorize_model(model))?;
                key.admit(access.operation)
            }
            (_, None) if self.keys.is_some() => Err(unauthenticated(request.headers()).into()),
            (_, None) => Ok(()),
        }
    }

    fn restricted_names(&self) -> impl Iterator<Item = &str> {
        self.http_restrictions.names().chain(self.grpc_restrictions.names())
    }

    fn check_restrictions(&self, headers: &mut HeaderMap, access: &Access<'_>) -> Result<(), Error> {
        let restrictions =
            if grpc::is_grpc(headers) { &self.grpc_restrictions } else { &self.http_restrictions };
        if let Some(name) = restrictions.unmet(access.operation, |name| Some(headers.get(name)?.as_bytes())) {
            let (code, what) = match access.is_triton_grpc {
                true => (Code::Unavailable, "protocol"),
                false => (Code::PermissionDenied, "API"),
            };
            return Err(Error::new(code, format!("This {what} is restricted, expecting header '{name}'")));
        }
        self.restricted_names().for_each(|name| drop(headers.remove(name)));
        Ok(())
    }

    fn check_origin(
        &self,
        request: &Request,
        is_admin: bool,
        client: Client,
        route_allows: impl FnOnce(&str) -> bool,
    ) -> Result<(), Error> {
        let Some(origin) = origin::of(request.method(), request.headers()) else { return Ok(()) };
        let is_allowed = match is_admin {
            true => self.trusted_origins.iter().any(|trusted| trusted.eq_ignore_ascii_case(&origin)),
            false => self.cors.as_ref().is_some_and(|cors| cors.allows(&origin)) || route_allows(&origin),
        };
        if is_allowed {
            return Ok(());
        }
        if !origin::is_own(&origin, request.uri(), request.headers()) {
            return Err(origin::refusal(&origin, is_admin));
        }
        origin::rebound_name(&origin, client, &self.hosts).map_or(Ok(()), |name| Err(hosts::refusal(name)))
    }

    /// The request's origin, if its pages may read answers.
    pub(crate) fn allowed_origin(&self, headers: &HeaderMap) -> Option<HeaderValue> {
        let cors = self.cors.as_ref()?;
        headers.get(ORIGIN).filter(|origin| origin.to_str().is_ok_and(|origin| cors.allows(origin))).cloned()
    }

    pub(crate) fn preflight(&self, request: &Request) -> Option<Response> {
        Some(self.cors.as_ref()?.preflight(request.method(), request.headers())?.map(Into::into))
    }

    /// Leaves alone an answer to which a service has applied a policy of its own.
    pub(crate) fn permit(&self, origin: &HeaderValue, response: &mut HeaderMap) {
        if let Some(cors) = self.cors.as_ref().filter(|_| !response.contains_key(ACCESS_CONTROL_ALLOW_ORIGIN))
        {
            cors.permit(origin, response);
        }
    }
}

fn host_name(request: &Request) -> &[u8] {
    hosts::name(hosts::authority(request.uri(), request.headers()))
}

fn bearer(value: &[u8]) -> Option<&[u8]> {
    let (scheme, secret) = value.split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then(|| secret.trim_ascii())
}

fn unauthenticated(headers: &HeaderMap) -> Error {
    let shows_one = headers.contains_key(API_KEY) || headers.contains_key(AUTHORIZATION);
    let message = if shows_one { "the API key is not valid" } else { "this server demands an API key" };
    Error::new(Code::Unauthenticated, message)
        .with_hint("send it as 'Authorization: Bearer KEY' or 'x-api-key: KEY'")
}

pub(crate) fn host_refusal(request: &Request) -> Error {
    hosts::refusal(host_name(request))
}

pub(crate) async fn refuse(
    request: Request,
    Refusal { error, retry_after }: Refusal,
    render: impl FnOnce(&Error) -> Response,
) -> Response {
    let mut response = if grpc::is_grpc(request.headers()) {
        grpc::error_response(&error)
    } else {
        infermux_web::discard_body(request).await;
        render(&error)
    };
    if let Some(wait) = retry_after {
        response.headers_mut().insert(RETRY_AFTER, (wait.as_secs() + 1).into());
    }
    if error.code() == Code::Unauthenticated {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}
