//! Passes messages between a client and the application, and closes both ends in good order.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use infermux_engine::{Code, Model, Reply, Server, VersionChoice};
use infermux_web::limits::Limits;
use tokio::io::AsyncWriteExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::error::ProtocolError;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error as SocketError, Message};

use super::inbox::{BINARY, CLOSE, Inbox, TEXT};
use crate::service::into_message;

/// How long an application has to finish, once it has been told that its WebSocket is closing.
const APPLICATION_GRACE: Duration = Duration::from_secs(5);
/// How long a client has to take the closing frame and leave.
const CLIENT_GRACE: Duration = Duration::from_secs(2);
const PING_PERIOD: Duration = Duration::from_secs(20);
/// How often a silent WebSocket's key and code are checked for being current.
const RECHECK_PERIOD: Duration = Duration::from_secs(1);
/// Holds back a client that is over its key's rate, or sends pings and reads no pongs.
const PAUSE: Duration = Duration::from_millis(10);
const READ_BUFFER_BYTES: usize = 16 << 10;
/// A control frame's 125 bytes, less the code.
const MAX_REASON_BYTES: usize = 123;

type Socket = WebSocketStream<TokioIo<Upgraded>>;

pub struct Session {
    pub upgrade: OnUpgrade,
    pub inbox: Inbox,
    /// What the application sends. Dropping it cancels the application.
    pub reply: Reply,
    /// As the caller's key sees it.
    pub server: Server,
    pub model: Arc<Model>,
    pub max_message_bytes: usize,
    pub _permit: OwnedSemaphorePermit,
}

impl Session {
    pub async fn relay(self, closing: impl Future<Output = ()>) {
        let Self { upgrade, inbox, mut reply, server, model, max_message_bytes, _permit } = self;
        let Ok(connection) = upgrade.await else { return };
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER_BYTES)
            .max_frame_size(Some(max_message_bytes))
            .max_message_size(Some(max_message_bytes));
        let socket = Socket::from_raw_socket(TokioIo::new(connection), Role::Server, Some(config)).await;
        let (mut sink, mut stream) = socket.split();
        let inward = async {
            tokio::select! {
                // Whichever comes first, the inbox is dropped, which tells the application.
                close = relay_to_application(&mut stream, inbox, &server) => close,
                close = outdated(&server, &model) => close,
                () = closing => restarting(),
            }
        };
        let (close, deadline) = {
            let mut outward = pin!(relay_to_client(&mut reply, &mut sink));
            let (close, is_answering) = tokio::select! {
                close = &mut outward => (close, false),
                close = inward => (close, true),
            };
            let deadline = Instant::now() + APPLICATION_GRACE;
            // The message being handled still gets its answer.
            if is_answering && close.code == CloseCode::Restart {
                tokio::time::timeout_at(deadline, outward).await.ok();
            }
            (close, deadline)
        };
        let leave = async {
            if let Ok(socket) = sink.reunite(stream) {
                timeout(CLIENT_GRACE, close_socket(socket, close)).await.ok();
            }
        };
        let finish = tokio::time::timeout_at(deadline, async { while reply.next().await.is_some() {} });
        let _ = tokio::join!(leave, finish);
    }
}

fn frame(code: CloseCode, reason: &str) -> CloseFrame {
    CloseFrame { code, reason: reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].into() }
}

fn restarting() -> CloseFrame {
    frame(CloseCode::Restart, "the service is restarting")
}

fn lost() -> CloseFrame {
    frame(CloseCode::Abnormal, "")
}

/// Returns why no more will be passed, having told the application.
async fn relay_to_application(
    stream: &mut SplitStream<Socket>,
    mut inbox: Inbox,
    server: &Server,
) -> CloseFrame {
    let silence = PING_PERIOD.saturating_add(Limits::get().stall_timeout);
    let close = loop {
        let Ok(Some(message)) = timeout(silence, stream.next()).await else { break lost() };
        let (kind, bytes) = match message {
            Ok(Message::Text(text)) => (TEXT, text.into()),
            Ok(Message::Binary(bytes)) => (BINARY, bytes),
            Ok(Message::Close(close)) => break close.unwrap_or_else(|| frame(CloseCode::Status, "")),
            Ok(_) => {
                sleep(PAUSE).await;
                continue;
            }
            Err(SocketError::Capacity(limit)) => break frame(CloseCode::Size, &limit.to_string()),
            Err(SocketError::Utf8(_)) => break frame(CloseCode::Invalid, "a text message is not UTF-8"),
            Err(SocketError::Protocol(ProtocolError::ResetWithoutClosingHandshake)) => break lost(),
            Err(SocketError::Protocol(cause)) => break frame(CloseCode::Protocol, &cause.to_string()),
            Err(_) => break lost(),
        };
        if let Err(close) = readmit(server).await {
            break close;
        }
        if inbox.put(kind, &bytes).await.is_err() {
            // The application has ended, and its own closing frame closes the WebSocket.
            return std::future::pending().await;
        }
    };
    let payload = [&u16::from(close.code).to_be_bytes()[..], close.reason.as_bytes()].concat();
    timeout(APPLICATION_GRACE, inbox.put(CLOSE, &payload)).await.ok();
    close
}

/// Each message counts as a request of its key's.
async fn readmit(server: &Server) -> Result<(), CloseFrame> {
    loop {
        match server.readmit() {
            Ok(()) => return Ok(()),
            Err(refusal) if refusal.code() == Code::ResourceExhausted => sleep(PAUSE).await,
            Err(_) => return Err(key_revoked()),
        }
    }
}

fn key_revoked() -> CloseFrame {
    frame(CloseCode::Policy, "the API key no longer admits this WebSocket")
}

/// Returns once the key has lost the service, or the service has been reloaded or unloaded.
async fn outdated(server: &Server, model: &Arc<Model>) -> CloseFrame {
    loop {
        sleep(RECHECK_PERIOD).await;
        if !server.sees(model.name()) {
            return key_revoked();
        }
        if !server.ready_model(model.name(), &VersionChoice::Latest).is_ok_and(|now| Arc::ptr_eq(&now, model))
        {
            return restarting();
        }
    }
}

/// Returns how the application ended the WebSocket, or that the client is lost.
async fn relay_to_client(reply: &mut Reply, sink: &mut SplitSink<Socket, Message>) -> CloseFrame {
    let failed = || frame(CloseCode::Error, "the service failed; see the server's log");
    let mut next_ping = Instant::now() + PING_PERIOD;
    loop {
        let message = tokio::select! {
            part = reply.next() => {
                let Some(Ok(part)) = part else { return failed() };
                let part = into_message(part.payload);
                match part.head.first() {
                    Some(&BINARY) => Message::Binary(part.body),
                    Some(&TEXT) => match part.body.try_into() {
                        Ok(text) => Message::Text(text),
                        Err(_) => return failed(),
                    },
                    _ => return closing_frame(&part.body).unwrap_or_else(failed),
                }
            }
            () = sleep_until(next_ping) => {
                next_ping = Instant::now() + PING_PERIOD;
                Message::Ping(Default::default())
            }
        };
        if !matches!(timeout(Limits::get().stall_timeout, sink.send(message)).await, Ok(Ok(()))) {
            return lost();
        }
    }
}

fn closing_frame(payload: &[u8]) -> Option<CloseFrame> {
    let (code, reason) = payload.split_first_chunk()?;
    let code = Some(CloseCode::from(u16::from_be_bytes(*code))).filter(|code| code.is_allowed())?;
    Some(frame(code, &String::from_utf8_lossy(reason)))
}

async fn close_socket(mut socket: Socket, close: CloseFrame) {
    if close.code == CloseCode::Abnormal {
        return;
    }
    // If the client closed first, this fails, and the flush sends the echo of its frame.
    socket.close(Some(close)).await.ok();
    socket.flush().await.ok();
    // Closing with bytes unread would reset the connection, and the client might never see the frame.
    let connection = socket.get_mut();
    connection.shutdown().await.ok();
    tokio::io::copy(connection, &mut tokio::io::sink()).await.ok();
}
