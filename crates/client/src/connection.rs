//! One connection, which carries one call at a time and is opened again when it breaks.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::{Code, Status};

use crate::error::{Context, fail, printable};
use crate::target::Endpoint;
use crate::{Error, MAX_BYTES, Result};

/// Large enough that flow control never slows a tensor down.
const WINDOW: u32 = 64 << 20;
const MAX_MESSAGE: usize = 2000;

/// An encoded request. Clones share its body.
pub(crate) type Call = Request<Full<Bytes>>;

#[derive(Debug)]
pub(crate) enum Failure {
    /// The server said that it is too busy.
    Refused(Error),
    Failed(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let (Failure::Refused(error) | Failure::Failed(error)) = failure;
        error
    }
}

pub(crate) type OnPiece<'a> = &'a mut (dyn FnMut(&[u8]) -> Result<()> + Send);

pub(crate) enum Keep<'a> {
    Body,
    /// Discards a successful answer's body, which saves a copy.
    Nothing,
    /// Hands over a successful answer's body as it comes.
    Pieces(OnPiece<'a>),
}

enum Sender {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

pub(crate) struct Connection {
    endpoint: Arc<Endpoint>,
    sender: Option<Sender>,
}

impl Connection {
    pub fn new(endpoint: Arc<Endpoint>) -> Self {
        Self { endpoint, sender: None }
    }

    /// If the future is dropped, the connection closes, and the next call opens another.
    pub async fn call(
        &mut self,
        call: Call,
        keep: Keep<'_>,
    ) -> std::result::Result<Response<Bytes>, Failure> {
        let mut sender = self.ready_sender().await?;
        let response = match &mut sender {
            Sender::Http1(sender) => sender.send_request(call).await,
            Sender::Http2(sender) => sender.send_request(call).await,
        };
        let response = read(response.map_err(|error| self.broken(&error))?, keep).await?;
        self.sender = Some(sender);
        if !response.status().is_success() {
            return Err(http_failure(&response));
        }
        if self.endpoint.is_grpc {
            check_grpc(response.headers())?;
        }
        Ok(response)
    }

    async fn ready_sender(&mut self) -> Result<Sender> {
        if let Some(mut sender) = self.sender.take() {
            let ready = match &mut sender {
                Sender::Http1(sender) => sender.ready().await,
                Sender::Http2(sender) => sender.ready().await,
            };
            if ready.is_ok() {
                return Ok(sender);
            }
        }
        // Boxed, because a handshake's state would make the future of every call several times larger.
        let opened = Box::pin(open(&self.endpoint)).await;
        opened.context(format_args!("cannot connect to {}", self.endpoint.authority))
    }

    fn broken(&self, error: &hyper::Error) -> Error {
        let (authority, protocol) =
            (&self.endpoint.authority, if self.endpoint.is_grpc { "gRPC" } else { "HTTP" });
        let cause = std::error::Error::source(error).map(|cause| format!(": {cause}")).unwrap_or_default();
        Error(format!("the {protocol} call to {authority} broke off: {error}{cause}"))
    }
}

type AnyError = Box<dyn std::error::Error + Send + Sync>;

async fn open(endpoint: &Endpoint) -> std::result::Result<Sender, AnyError> {
    let stream = TcpStream::connect((endpoint.host.as_str(), endpoint.port)).await?;
    stream.set_nodelay(true)?;
    let Some(tls) = &endpoint.tls else { return Ok(handshake(stream, endpoint.is_grpc).await?) };
    let name = ServerName::try_from(endpoint.host.clone())?;
    let stream = TlsConnector::from(tls.clone()).connect(name, stream).await?;
    Ok(handshake(stream, endpoint.is_grpc).await?)
}

async fn handshake<S>(stream: S, is_grpc: bool) -> hyper::Result<Sender>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    if !is_grpc {
        let (sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(driver);
        return Ok(Sender::Http1(sender));
    }
    let (sender, driver) = http2::Builder::new(TokioExecutor::new())
        .initial_stream_window_size(WINDOW)
        .initial_connection_window_size(WINDOW)
        .max_frame_size(1 << 20)
        .handshake(TokioIo::new(stream))
        .await?;
    tokio::spawn(driver);
    Ok(Sender::Http2(sender))
}

/// The whole response, with its trailers among its headers.
async fn read(response: Response<Incoming>, mut keep: Keep<'_>) -> Result<Response<Bytes>> {
    let (mut head, mut body) = response.into_parts();
    let is_kept = matches!(keep, Keep::Body) || !head.status.is_success();
    let mut kept = Vec::new();
    while let Some(frame) = body.frame().await {
        match frame.context("the answer broke off")?.into_data() {
            Ok(data) if kept.len() + data.len() > MAX_BYTES => fail!("the answer is larger than 2 GiB"),
            Ok(data) if is_kept => kept.extend_from_slice(&data),
            Ok(data) => {
                if let Keep::Pieces(on_piece) = &mut keep {
                    on_piece(&data)?;
                }
            }
            Err(frame) => head.headers.extend(frame.into_trailers().unwrap_or_default()),
        }
    }
    Ok(Response::from_parts(head, kept.into()))
}

fn http_failure(response: &Response<Bytes>) -> Failure {
    let json: serde_json::Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let text = json["error"].as_str().or(json["error"]["message"].as_str());
    let text = text.map_or_else(|| String::from_utf8_lossy(response.body()), Into::into);
    let error = Error(format!("{}: {}", response.status(), printable(&text, MAX_MESSAGE)));
    match response.status() {
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Failure::Refused(error),
        _ => Failure::Failed(error),
    }
}

fn check_grpc(headers: &HeaderMap) -> std::result::Result<(), Failure> {
    if headers.get(Status::GRPC_STATUS).is_some_and(|status| status == "0") {
        return Ok(());
    }
    let status =
        Status::from_header_map(headers).unwrap_or_else(|| Status::unknown("the answer is not gRPC"));
    let error = Error(format!("{:?}: {}", status.code(), printable(status.message(), MAX_MESSAGE)));
    match status.code() {
        Code::ResourceExhausted | Code::Unavailable => Err(Failure::Refused(error)),
        _ => Err(Failure::Failed(error)),
    }
}
