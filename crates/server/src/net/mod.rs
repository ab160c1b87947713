//! Listeners: where the server listens, and what each listener serves.

mod authority;
mod buffering;
mod connection;
mod limiter;
mod read_first;
mod socket;
mod stall;
pub mod tls;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use infermux_engine::{Error, Result};
use infermux_web::Offer;
use tokio::sync::watch;

use self::connection::Acceptor;
use self::limiter::ConnectionLimiter;
use self::socket::Socket;
pub use self::tls::Tls;
use crate::Router;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Http,
    Grpc,
    Metrics,
    /// The routes of SageMaker or Vertex AI.
    Platform,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Address {
    /// Port 0 is any free one.
    Tcp {
        host: String,
        port: u16,
    },
    Unix(PathBuf),
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

#[derive(Clone)]
pub struct Listener {
    pub role: Role,
    pub address: Address,
    pub tls: Option<Tls>,
    /// Lets several processes share the port.
    pub reuse_port: bool,
    /// The flag that moves it, for the error if its address is in use.
    pub flag: &'static str,
}

impl Listener {
    pub fn tcp(role: Role, host: &str, port: u16) -> Self {
        Self::at(role, Address::Tcp { host: host.trim_matches(['[', ']']).into(), port })
    }

    pub fn at(role: Role, address: Address) -> Self {
        let flag = match (&address, role) {
            (Address::Unix(_), _) => "--unix-socket",
            (_, Role::Http | Role::Platform) => "--http-port",
            (_, Role::Grpc) => "--grpc-port",
            (_, Role::Metrics) => "--metrics-port",
        };
        Self { role, address, tls: None, reuse_port: false, flag }
    }

    /// Whether everyone who can use this listener could use `other` as well, with no less privacy.
    fn is_as_guarded_as(&self, other: &Self) -> bool {
        let is_as_local = match (&self.address, &other.address) {
            (Address::Tcp { host, .. }, Address::Tcp { host: other, .. }) => host == other,
            (address, _) => matches!(address, Address::Unix(_)),
        };
        is_as_local && (other.tls.is_none() || self.tls == other.tls)
    }
}

pub struct Network {
    pub listeners: Vec<Listener>,
    /// Which protocols are enabled. One that is disabled is served on no listener.
    pub offer: Offer,
    /// Keeps each protocol to its own listeners.
    pub separate_protocols: bool,
    pub backlog: u32,
    /// For all the inference listeners together. By default it follows the limit on open files.
    pub max_connections: Option<usize>,
    /// How long an HTTP/1 connection may take over its next request's headers, idle time included.
    pub idle_timeout: Duration,
    /// How often to ping an HTTP/2 peer, and how long to wait for the answer.
    pub keep_alive: (Duration, Duration),
    /// The age at which a gRPC listener's connections are asked to close, and the grace they get.
    pub max_age: Option<(Duration, Option<Duration>)>,
}

impl Default for Network {
    fn default() -> Self {
        Self {
            listeners: Vec::new(),
            offer: Offer { http: true, grpc: true, metrics: true, platform: false },
            separate_protocols: false,
            backlog: 4096,
            max_connections: None,
            // Longer than the common load balancers keep theirs, so that they close first.
            idle_timeout: Duration::from_secs(620),
            keep_alive: (Duration::from_secs(7200), Duration::from_secs(20)),
            max_age: None,
        }
    }
}

impl Network {
    pub fn is_on(&self, role: Role) -> bool {
        match role {
            Role::Http => self.offer.http,
            Role::Grpc => self.offer.grpc,
            Role::Metrics => self.offer.metrics,
            Role::Platform => self.offer.platform,
        }
    }

    /// An inference listener answers every protocol, unless that would get round the TLS or the
    /// narrower address that the protocol's own listener was given.
    fn offer_at(&self, listener: &Listener) -> Offer {
        let offers = |role| {
            let own: Vec<_> = self.listeners.iter().filter(|other| other.role == role).collect();
            let is_own = listener.role == role || own.iter().any(|other| shares_address(other, listener));
            let is_shared = listener.role != Role::Metrics
                && !self.separate_protocols
                && (own.is_empty() || own.iter().any(|other| listener.is_as_guarded_as(other)));
            self.is_on(role) && (is_own || is_shared)
        };
        Offer {
            http: offers(Role::Http),
            grpc: offers(Role::Grpc),
            metrics: offers(Role::Metrics),
            platform: offers(Role::Platform),
        }
    }
}

fn shares_address(a: &Listener, b: &Listener) -> bool {
    a.address == b.address && !matches!(a.address, Address::Tcp { port: 0, .. })
}

/// Listeners that hold their addresses, and take connections once opened.
#[derive(Default)]
pub struct Ports {
    network: Network,
    unopened: Vec<(Socket, Listener, Offer)>,
    is_draining: Arc<AtomicBool>,
    /// Every accept loop and connection holds a receiver, so their ends can be waited for.
    closing: watch::Sender<Stage>,
}

/// How far the listeners have come in stopping.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Open,
    /// HTTP/2 connections get GOAWAY. Idle HTTP/1 ones stay open, since closing one could race with a
    /// request.
    Draining,
    Closed,
}

/// Returns at [`Stage::Closed`], or at [`Stage::Draining`] if `closes_early` says so then.
async fn wait_for_close(closing: &mut watch::Receiver<Stage>, closes_early: impl Fn() -> bool) {
    // This fails only once the sender has been dropped, which also means that the server is closing.
    let _ = closing
        .wait_for(|&stage| stage == Stage::Closed || (stage == Stage::Draining && closes_early()))
        .await;
}

impl Ports {
    pub fn bind(mut network: Network) -> Result<Self> {
        let mut unopened: Vec<(Socket, Listener, Offer)> = Vec::new();
        let mut listeners = network.listeners.clone();
        listeners.retain(|listener| network.is_on(listener.role));
        if listeners.iter().all(|listener| listener.role == Role::Metrics) {
            return Err(Error::invalid("both HTTP and gRPC are turned off, so nothing could be served"));
        }
        for listener in &mut listeners {
            if let Some((_, first, _)) = unopened.iter().find(|(_, first, _)| shares_address(first, listener))
            {
                if listener.tls.is_some() && first.tls != listener.tls {
                    return Err(Error::invalid(format!(
                        "{} cannot be both with and without TLS, or have two kinds of it",
                        first.address
                    )));
                }
                listener.tls = first.tls.clone();
                continue;
            }
            let offer = network.offer_at(listener);
            let socket = Socket::bind(listener)?;
            unopened.push((socket, listener.clone(), offer));
        }
        network.listeners = listeners;
        Ok(Self { network, unopened, is_draining: Arc::default(), closing: watch::Sender::default() })
    }

    /// With the ports that the system chose.
    pub fn listeners(&self) -> &[Listener] {
        &self.network.listeners
    }

    pub fn open(&mut self, router: &'static Router) -> Result<()> {
        let limiter = Arc::new(ConnectionLimiter::new(self.network.max_connections));
        let names = self.network.listeners.iter().filter_map(|listener| match &listener.address {
            Address::Tcp { host, .. } => Some(host.clone()),
            Address::Unix(_) => None,
        });
        router.guard.hosts.add_listeners(names.collect());
        for (socket, listener, offer) in self.unopened.drain(..) {
            let is_loopback = socket.is_loopback();
            let socket = socket.listen(&listener, self.network.backlog)?;
            tracing::info!(role = ?listener.role, address = %listener.address, "listening");
            let limiter = if listener.role == Role::Metrics {
                Arc::new(ConnectionLimiter::for_metrics())
            } else {
                limiter.clone()
            };
            let acceptor = Acceptor::new(
                &self.network,
                listener,
                is_loopback,
                router,
                offer,
                self.is_draining.clone(),
                limiter,
            );
            tokio::spawn(Box::leak(Box::new(acceptor)).accept(socket, self.closing.subscribe()));
        }
        Ok(())
    }

    /// Says whether clients should take their next requests elsewhere. HTTP/1 answers then carry
    /// `Connection: close`, and the HTTP/2 connections that are in use get GOAWAY.
    pub fn set_draining(&self, is_draining: bool) {
        self.is_draining.store(is_draining, Ordering::Relaxed);
        self.closing.send_replace(if is_draining { Stage::Draining } else { Stage::Open });
    }

    /// Takes no more connections, and returns when those that are open have finished their requests.
    pub async fn close(self) {
        self.is_draining.store(true, Ordering::Relaxed);
        self.closing.send_replace(Stage::Closed);
        self.closing.closed().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offers(network: &Network) -> Vec<[bool; 3]> {
        let offers = network.listeners.iter().map(|listener| network.offer_at(listener));
        offers.map(|offer| [offer.http, offer.grpc, offer.metrics]).collect()
    }

    #[test]
    fn a_protocol_is_not_offered_more_widely_than_its_own_listener() {
        let listeners = [Role::Http, Role::Grpc, Role::Metrics].map(|role| Listener::tcp(role, "0.0.0.0", 0));
        let mut network = Network { listeners: listeners.into(), ..Network::default() };
        assert_eq!(offers(&network), [[true; 3], [true; 3], [false, false, true]]);

        network.listeners[1] = Listener::tcp(Role::Grpc, "127.0.0.1", 0);
        assert_eq!(offers(&network)[0], [true, false, true]);
        network.offer.metrics = false;
        assert_eq!(offers(&network)[0], [true, false, false]);
    }
}
