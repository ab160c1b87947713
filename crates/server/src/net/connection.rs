//! Accepts connections, and serves HTTP/1.1, HTTP/2, gRPC and WebSockets on each.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::header::CONNECTION;
use http::{HeaderValue, StatusCode, Version};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use infermux_web::{Client, Incoming, Offer, Request, UpgradeSlot};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::{sleep, timeout};

use super::authority::AuthorityRewriter;
use super::buffering::Http2Buffer;
use super::limiter::ConnectionLimiter;
use super::read_first::let_others_read;
use super::socket::Listening;
use super::stall::{CountedBody, StallDetector};
use super::{Listener, Network, Role, Stage, wait_for_close};
use crate::guard::hosts::HostCheck;
use crate::router::{Arrival, Router};

/// How long a new connection may take over its TLS handshake, and then over its first headers.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a connection that was asked to close, and never sent a request, is waited for.
const UNUSED_GRACE: Duration = Duration::from_secs(1);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const MAX_HEADER_BYTES: u32 = 64 << 10;
const MAX_STREAMS: u32 = 4096;
/// Large enough that a tensor crosses a network without waiting for a window update.
const STREAM_WINDOW: u32 = 8 << 20;
const CONNECTION_WINDOW: u32 = 32 << 20;
const FRAME_BYTES: u32 = 1 << 20;

/// What the connections of one listener share.
pub struct Acceptor {
    builder: Builder<TokioExecutor>,
    listener: Listener,
    is_loopback: bool,
    router: &'static Router,
    offer: Offer,
    is_draining: Arc<AtomicBool>,
    max_age: Option<(Duration, Option<Duration>)>,
    limiter: Arc<ConnectionLimiter>,
}

/// What is known of a connection before its first request.
struct Peer {
    client: Client,
    host_check: HostCheck,
    /// The name that the client asked for in its TLS handshake.
    tls_name: Option<String>,
}

/// How a connection is to end.
enum Ending {
    /// It has ended by itself, or is to be dropped.
    Now,
    /// It is asked to close, and has this long to finish its requests.
    Within(Duration),
}

impl Acceptor {
    pub fn new(
        network: &Network,
        listener: Listener,
        is_loopback: bool,
        router: &'static Router,
        offer: Offer,
        is_draining: Arc<AtomicBool>,
        limiter: Arc<ConnectionLimiter>,
    ) -> Self {
        let mut builder = Builder::new(TokioExecutor::new());
        builder.http1().timer(TokioTimer::new()).header_read_timeout(network.idle_timeout);
        (builder.http2().timer(TokioTimer::new()))
            .auto_date_header(false)
            .keep_alive_interval(network.keep_alive.0)
            .keep_alive_timeout(network.keep_alive.1)
            .max_header_list_size(MAX_HEADER_BYTES)
            .max_concurrent_streams(MAX_STREAMS)
            // A client whose deadlines pass cancels many calls at once, and is no attacker.
            .max_pending_accept_reset_streams(MAX_STREAMS as usize)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(FRAME_BYTES);
        let max_age = network.max_age.filter(|_| listener.role == Role::Grpc);
        Self { builder, listener, is_loopback, router, offer, is_draining, max_age, limiter }
    }

    pub async fn accept(&'static self, socket: Listening, mut closing: watch::Receiver<Stage>) {
        let mut was_failing = false;
        loop {
            let for_connection = closing.clone();
            let accepted = tokio::select! {
                accepted = self.accept_one(&socket, for_connection) => accepted,
                () = wait_for_close(&mut closing, || false) => return drop(socket),
            };
            // Out of file descriptors, most likely, which passes as connections end.
            if let Err(error) = &accepted
                && error.kind() != io::ErrorKind::ConnectionAborted
            {
                if !was_failing {
                    tracing::error!(address = %self.listener.address, %error, "cannot accept connections");
                }
                sleep(ACCEPT_PAUSE).await;
            }
            was_failing = accepted.is_err();
        }
    }

    async fn accept_one(
        &'static self,
        socket: &Listening,
        closing: watch::Receiver<Stage>,
    ) -> io::Result<()> {
        let peer = |address, host_check| Peer {
            client: Client { address, uses_tls: self.listener.tls.is_some() },
            host_check,
            tls_name: None,
        };
        match socket {
            Listening::Tcp(listener) => {
                let (stream, address) = listener.accept().await?;
                // This fails only on a connection that has already gone.
                let _ = stream.set_nodelay(true);
                let host_check = match stream.local_addr() {
                    _ if self.is_loopback => HostCheck::All,
                    Ok(local) if !local.ip().to_canonical().is_loopback() => HostCheck::None,
                    _ => HostCheck::Browsers,
                };
                let permit = self.limiter.acquire().await;
                self.spawn(stream, peer(Some(address), host_check), permit, closing);
            }
            Listening::Unix { listener, .. } => self.spawn(
                AuthorityRewriter::new(listener.accept().await?.0),
                peer(None, HostCheck::None),
                self.limiter.acquire().await,
                closing,
            ),
        }
        Ok(())
    }

    fn spawn(
        &'static self,
        stream: impl Stream,
        peer: Peer,
        permit: Option<OwnedSemaphorePermit>,
        mut closing: watch::Receiver<Stage>,
    ) {
        let Some(tls) = &self.listener.tls else {
            return self
                .limiter
                .track(tokio::spawn(self.serve(stream, peer, permit, closing)).abort_handle());
        };
        let task = tokio::spawn(async move {
            let handshake = tokio::select! {
                handshake = timeout(FIRST_REQUEST_TIMEOUT, tls.acceptor().accept(stream)) => handshake,
                () = wait_for_close(&mut closing, || false) => return,
            };
            match handshake.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                Ok(stream) => {
                    let tls_name = stream.get_ref().1.server_name().map(String::from);
                    self.serve(stream, Peer { tls_name, ..peer }, permit, closing).await;
                }
                Err(error) => tracing::debug!(%error, "a TLS handshake failed"),
            }
        });
        self.limiter.track(task.abort_handle());
    }

    async fn serve(
        &'static self,
        stream: impl Stream,
        peer: Peer,
        _permit: Option<OwnedSemaphorePermit>,
        mut closing: watch::Receiver<Stage>,
    ) {
        let upgrade = UpgradeSlot::default();
        self.serve_http(stream, peer, &upgrade, &mut closing).await;
        upgrade.run(async move { wait_for_close(&mut closing, || false).await }).await;
    }

    async fn serve_http(
        &'static self,
        stream: impl Stream,
        Peer { client, host_check, tls_name }: Peer,
        upgrade: &UpgradeSlot,
        closing: &mut watch::Receiver<Stage>,
    ) {
        let (is_used, is_http2, detector) =
            (AtomicBool::new(false), AtomicBool::new(false), StallDetector::default());
        let service = service_fn(|request: http::Request<hyper::body::Incoming>| {
            let mut request = request.map(Incoming::Connection);
            self.limiter.mark_active();
            upgrade.attach_to(&mut request);
            is_used.store(true, Ordering::Relaxed);
            is_http2.store(request.version() == Version::HTTP_2, Ordering::Relaxed);
            let is_foreign_host = host_check.covers(request.method(), request.headers())
                && self.router.guard.is_foreign_host(&request, tls_name.as_deref());
            self.answer(request, client, is_foreign_host, detector.clone())
        });
        let mut connection = pin!(
            self.builder.serve_connection_with_upgrades(TokioIo::new(Http2Buffer::new(stream)), service)
        );
        let is_unused = || !is_used.load(Ordering::Relaxed);
        let expired = async {
            let age = self.max_age.map_or(Duration::MAX, |(age, _)| age);
            sleep(age.min(FIRST_REQUEST_TIMEOUT)).await;
            if !is_unused() {
                sleep(age.saturating_sub(FIRST_REQUEST_TIMEOUT)).await;
            }
        };
        let ending = {
            // Polled only when one of them wakes, and not with every request.
            let mut ending = FuturesUnordered::from_iter([async {
                tokio::select! {
                    () = detector.stalled() => Ending::Now,
                    () = wait_for_close(closing, || is_http2.load(Ordering::Relaxed)) => Ending::Within(Duration::MAX),
                    () = expired => Ending::Within(self.max_age.and_then(|(_, grace)| grace).unwrap_or(Duration::MAX)),
                }
            }]);
            tokio::select! {
                biased;
                _ = connection.as_mut() => Ending::Now,
                ending = ending.select_next_some() => ending,
            }
        };
        let Ending::Within(grace) = ending else { return };
        connection.as_mut().graceful_shutdown();
        if is_unused() && (timeout(UNUSED_GRACE, connection.as_mut()).await.is_ok() || is_unused()) {
            return;
        }
        // How a connection ended concerns only its client.
        tokio::select! {
            _ = timeout(grace, connection) => {}
            () = detector.stalled() => {}
        }
    }

    // Not an `async fn`, whose future would carry the request twice.
    fn answer(
        &'static self,
        request: Request,
        client: Client,
        is_foreign_host: bool,
        detector: StallDetector,
    ) -> impl Future<Output = Result<http::Response<CountedBody>, Infallible>> {
        let is_http1 = request.version() < Version::HTTP_2;
        let client_port = client.address.map(|address| address.port());
        let mut answer = self.router.answer(request, Arrival { offer: self.offer, client, is_foreign_host });
        async move {
            let mut response = match poll_fn(|cx| Poll::Ready(Pin::new(&mut answer).poll(cx))).await {
                Poll::Pending => (&mut answer).await,
                Poll::Ready(response) => {
                    if is_http1 {
                        let_others_read(client_port).await;
                    }
                    response
                }
            };
            if is_http1
                && self.is_draining.load(Ordering::Relaxed)
                && response.status() != StatusCode::SWITCHING_PROTOCOLS
            {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok(response.map(|body| detector.watch(body)))
        }
    }
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}
