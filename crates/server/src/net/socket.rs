//! TCP and Unix sockets, bound early and opened late.

use std::io;
use std::net::ToSocketAddrs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use infermux_engine::{Error, Result};
use tokio::net::{TcpListener, TcpSocket, UnixListener, UnixSocket};

use super::{Address, Listener};

pub enum Socket {
    Tcp(TcpSocket),
    Unix(UnixSocket, SocketFile),
}

pub enum Listening {
    Tcp(TcpListener),
    Unix { listener: UnixListener, _file: SocketFile },
}

/// Removes the socket's file when dropped.
pub struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

impl Socket {
    /// Writes the port that it got into `listener`.
    pub fn bind(listener: &mut Listener) -> Result<Self> {
        let bound = match &mut listener.address {
            Address::Tcp { host, port } => bind_tcp(host, port, listener.reuse_port),
            Address::Unix(path) => bind_unix(path),
        };
        bound.map_err(|error| refusal(listener, &error))
    }

    pub fn is_loopback(&self) -> bool {
        let Self::Tcp(socket) = self else { return false };
        socket.local_addr().is_ok_and(|address| address.ip().to_canonical().is_loopback())
    }

    pub fn listen(self, listener: &Listener, backlog: u32) -> Result<Listening> {
        let listening = match self {
            Self::Tcp(socket) => socket.listen(backlog).map(Listening::Tcp),
            Self::Unix(socket, _file) => {
                socket.listen(backlog).map(|listener| Listening::Unix { listener, _file })
            }
        };
        listening.map_err(|error| refusal(listener, &error))
    }
}

fn bind_tcp(host: &str, port: &mut u16, reuse_port: bool) -> io::Result<Socket> {
    // `localhost` may name both families, and most clients try IPv4.
    let address = (host, *port).to_socket_addrs()?.min_by_key(|address| address.is_ipv6());
    let address = address.ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseport(reuse_port)?;
    // With this set, the system may hand the same free port to two sockets that do not listen yet.
    socket.set_reuseaddr(*port != 0)?;
    socket.bind(address)?;
    *port = socket.local_addr()?.port();
    Ok(Socket::Tcp(socket))
}

fn bind_unix(path: &Path) -> io::Result<Socket> {
    // A server that was killed leaves its socket's file behind.
    let is_socket = std::fs::symlink_metadata(path).is_ok_and(|metadata| metadata.file_type().is_socket());
    let is_dead = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err_and(is_dead) {
        std::fs::remove_file(path)?;
    }
    let socket = UnixSocket::new_stream()?;
    socket.bind(path)?;
    Ok(Socket::Unix(socket, SocketFile(path.into())))
}

fn refusal(Listener { address, flag, .. }: &Listener, cause: &io::Error) -> Error {
    let error = Error::invalid(format!("cannot listen on {address}: {cause}"));
    match cause.kind() {
        io::ErrorKind::AddrInUse => {
            error.with_hint(format!("stop what is using it, or choose another with {flag}"))
        }
        io::ErrorKind::PermissionDenied => error.with_hint(format!("choose another with {flag}")),
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::Role;

    #[test]
    fn a_socket_on_every_address_is_not_loopback_although_loopback_reaches_it() {
        let is_loopback = |host| Socket::bind(&mut Listener::tcp(Role::Http, host, 0)).unwrap().is_loopback();
        assert_eq!(["localhost", "127.0.0.1", "0.0.0.0"].map(is_loopback), [true, true, false]);
    }
}
