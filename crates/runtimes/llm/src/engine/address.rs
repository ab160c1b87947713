//! Where one engine process listens, and HTTP calls to it.
//!
//! Each call has a connection of its own, which is cheap within one host. Closing it is how a
//! generation is stopped, and no idle connection holds one of the engine's threads.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONNECTION, CONTENT_TYPE, HOST};
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use infermux_model::{Code, Error, Result};
use ring::rand::{SecureRandom, SystemRandom};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::activity::Activity;
use super::place::Place;

/// Of an answer that is not streamed, and of one chunk of a stream.
pub const MAX_ANSWER_BYTES: usize = 64 << 20;

pub struct Address {
    pub place: Place,
    /// Random, and sent with every call.
    pub key: String,
    /// Notified when a request fails in a way that calls for a look at the engine's health.
    pub suspicion: Notify,
    pub activity: Activity,
    progress: AtomicU64,
}

/// Dropping it closes the connection.
pub struct Answer {
    status: StatusCode,
    pub is_stream: bool,
    body: Incoming,
    address: Arc<Address>,
    _connection: JoinSet<hyper::Result<()>>,
}

impl Address {
    pub fn new(place: Place) -> io::Result<Self> {
        let mut random = [0; 16];
        SystemRandom::new()
            .fill(&mut random)
            .map_err(|_| io::Error::other("there is no source of randomness"))?;
        let key = format!("{:032x}", u128::from_le_bytes(random));
        Ok(Self {
            place,
            key,
            suspicion: Notify::new(),
            activity: Activity::default(),
            progress: AtomicU64::new(0),
        })
    }

    /// Rises with each piece of an answer.
    pub fn progress(&self) -> u64 {
        self.progress.load(Relaxed)
    }

    pub async fn health(self: &Arc<Self>) -> io::Result<StatusCode> {
        Ok(self.call(Method::GET, "/health", Vec::new()).await?.status)
    }

    /// Fails unless the engine accepts the request.
    pub async fn post(self: &Arc<Self>, path: &str, json: Vec<u8>) -> Result<Answer> {
        let answer = self.call(Method::POST, path, json).await.map_err(|cause| {
            Error::new(Code::Unavailable, format!("the engine did not answer: {cause}"))
                .with_hint("retry later")
        })?;
        match answer.status {
            status if status.is_success() => Ok(answer),
            status => Err(fault(status.as_u16(), &answer.whole().await?)),
        }
    }

    async fn call(self: &Arc<Self>, method: Method, path: &str, json: Vec<u8>) -> io::Result<Answer> {
        let head = (Request::builder().method(method).uri(path))
            .header(HOST, "localhost")
            .header(CONNECTION, "close")
            .header(CONTENT_TYPE, "application/json")
            .header(AUTHORIZATION, format!("Bearer {}", self.key));
        let request = head.body(Full::from(json)).map_err(io::Error::other)?;
        match &self.place {
            Place::Socket { path, .. } => loop {
                match UnixStream::connect(path).await {
                    // The engine's backlog is full. TCP would wait by itself.
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                        tokio::time::sleep(Duration::from_millis(5)).await;
                    }
                    stream => break self.send(stream?, request).await,
                }
            },
            Place::Port(port) => {
                let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, *port)).await?;
                stream.set_nodelay(true)?;
                self.send(stream, request).await
            }
        }
    }

    async fn send<S>(self: &Arc<Self>, stream: S, request: Request<Full<Bytes>>) -> io::Result<Answer>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let (mut sender, driver) = http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        let mut connection = JoinSet::new();
        connection.spawn(driver);
        let (head, body) = sender.send_request(request).await.map_err(io::Error::other)?.into_parts();
        let is_stream =
            head.headers.get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"text/event-stream"));
        Ok(Answer { status: head.status, is_stream, body, address: self.clone(), _connection: connection })
    }
}

impl Answer {
    pub fn activity(&self) -> &Activity {
        &self.address.activity
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        let frame = self.body.frame().await.transpose().map_err(|_| broke_off())?;
        self.address.progress.fetch_add(1, Relaxed);
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }

    pub async fn whole(mut self) -> Result<Vec<u8>> {
        let mut whole = Vec::new();
        while let Some(piece) = self.next().await? {
            if whole.len() + piece.len() > MAX_ANSWER_BYTES {
                return Err(too_large());
            }
            whole.extend_from_slice(&piece);
        }
        if self.status.is_success() {
            self.activity().add_output();
        }
        Ok(whole)
    }
}

pub fn broke_off() -> Error {
    Error::new(Code::Unavailable, "the engine's answer broke off").with_hint("retry later")
}

pub fn too_large() -> Error {
    Error::new(Code::OutOfRange, format!("the engine's answer is larger than {MAX_ANSWER_BYTES} bytes"))
        .with_hint("ask for fewer tokens, or stream them")
}

/// An engine's error, in OpenAI's shape or FastAPI's.
pub fn fault(status: u16, body: &[u8]) -> Error {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let places = [&json["error"]["message"], &json["error"], &json["message"], &json["detail"]];
    let message =
        places.into_iter().find_map(Value::as_str).map_or_else(|| String::from_utf8_lossy(body), Into::into);
    let code = match status {
        // The client has no part in the engine's key.
        401 | 403 => Code::Internal,
        404 | 405 | 501 => Code::Unimplemented,
        429 | 503 => Code::Overloaded,
        400..=499 => Code::InvalidArgument,
        _ => Code::Internal,
    };
    Error::new(code, format!("the engine answered {status}: {:.2000}", message.trim()))
}
