//! WebSockets of a mounted application: the handshake.
//!
//! A handshake is a request like any other, so it has passed the guard, and it goes through the
//! service's middleware. The connection is then relayed by the task that accepted it, which keeps it
//! among the listener's connections until it ends.

mod inbox;
mod relay;

use std::sync::Arc;
use std::time::Instant;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use hyper::upgrade::OnUpgrade;
use infermux_engine::{Code, Error, ModelHandle, Result, Server};
use infermux_web::UpgradeSlot;

use self::inbox::InboxListener;
use self::relay::Session;
use crate::errors;
use crate::message::{Answer, Head, Incoming};
use crate::routes::Route;
use crate::service::{Begun, Service};

/// For each service.
pub const MAX_OPEN: usize = 4096;
const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// RFC 6455's, section 1.3.
const ACCEPT_SUFFIX: &[u8] = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
const VERSION: HeaderValue = HeaderValue::from_static("13");

/// A request for a WebSocket.
pub struct Handshake {
    slot: UpgradeSlot,
    upgrade: OnUpgrade,
}

impl Handshake {
    pub fn of(request: &Parts, route: Route) -> Option<Self> {
        if !route.reaches_application() || request.method != Method::GET {
            return None;
        }
        request.headers.get(UPGRADE).filter(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"))?;
        let slot = request.extensions.get::<UpgradeSlot>()?.clone();
        Some(Self { slot, upgrade: request.extensions.get::<OnUpgrade>()?.clone() })
    }

    /// Answers 101 if the application accepts. `server` is the caller's view of it.
    pub async fn answer(
        self,
        server: &Server,
        model: &ModelHandle,
        service: &Service,
        request: &Incoming,
        body_limit: usize,
    ) -> Result<Begun> {
        let Some(accept) = accept_value(&request.parts.headers) else {
            let problem = "a WebSocket handshake needs a Sec-WebSocket-Key, and Sec-WebSocket-Version 13";
            let mut answer = errors::error(StatusCode::BAD_REQUEST, problem);
            answer.headers.insert(SEC_WEBSOCKET_VERSION, VERSION);
            return Ok((answer, None));
        };
        let permit = Arc::clone(&service.websockets).try_acquire_owned().map_err(|_| {
            Error::new(Code::Overloaded, format!("the service has {MAX_OPEN} WebSockets open"))
                .with_hint("try again, or run more replicas")
        })?;
        let listener = InboxListener::new()?;
        let message = Head::new(request).with("inbox", listener.path()).message(Bytes::new());
        let begun = service.call(model, Route::Unlisted, message, server.key_name().into(), Instant::now());
        let (mut headers, reply) = match begun.await {
            (Answer { passed_middleware: true, headers, .. }, Some(reply)) => (headers, reply),
            refusal => return Ok(refusal),
        };
        let session = Session {
            upgrade: self.upgrade,
            inbox: listener.accept().await?,
            reply,
            server: server.clone(),
            model: Arc::clone(model),
            max_message_bytes: MAX_MESSAGE_BYTES.min(body_limit),
            _permit: permit,
        };
        self.slot.set(|closing| Box::pin(session.relay(closing)));
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
        headers.insert(SEC_WEBSOCKET_ACCEPT, accept);
        Ok((Answer { status: StatusCode::SWITCHING_PROTOCOLS, headers, ..Answer::default() }, None))
    }
}

fn accept_value(request: &HeaderMap) -> Option<HeaderValue> {
    request.get(SEC_WEBSOCKET_VERSION).filter(|version| *version == VERSION)?;
    let key = request.get(SEC_WEBSOCKET_KEY)?.as_bytes();
    let digest =
        ring::digest::digest(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, &[key, ACCEPT_SUFFIX].concat());
    HeaderValue::try_from(STANDARD.encode(digest)).ok()
}
