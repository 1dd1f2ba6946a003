//! Listening sockets.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::TcpListener;

/// For every client reconnecting at once. The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

#[derive(Debug, thiserror::Error)]
#[error("{}{}", self.get_summary(), self.remedy())]
pub struct BindError {
    address: SocketAddr,
    error: io::Error,
}

impl BindError {
    /// One line, without the remedy.
    pub fn get_summary(&self) -> String {
        format!("cannot listen on {}: {}", self.address, self.error)
    }

    fn remedy(&self) -> String {
        let port = self.address.port();
        match self.error.kind() {
            ErrorKind::AddrInUse if (32768..=60999).contains(&port) => format!(
                "\n  help: see what holds it with: ss -tanp 'sport = :{port}'\n  help: {port} is in Linux's ephemeral range, so any \
                 outgoing connection can take it; reserve it with: sysctl -w net.ipv4.ip_local_reserved_ports={}",
                if matches!(port, 55003 | 55443) { "55003,55443".into() } else { port.to_string() }
            ),
            ErrorKind::AddrInUse => format!("\n  help: see what holds it with: ss -tanp 'sport = :{port}'"),
            ErrorKind::AddrNotAvailable => {
                "\n  help: use one of this machine's addresses, or 0.0.0.0 for all of them".into()
            }
            ErrorKind::PermissionDenied => "\n  help: a port below 1024 needs CAP_NET_BIND_SERVICE".into(),
            _ => String::new(),
        }
    }
}

/// Accepted sockets inherit no delay and zero linger, so they reset their peer if we die.
///
/// Binds while `outgoing` listeners, whose addresses may overlap this one, still accept. A reload
/// can then move a port from one interface to all of them, and refuse no connect meanwhile.
/// With `is_takeover`, the outgoing ones belong to another process, which has [shared](share) them.
pub fn bind(
    address: SocketAddr,
    outgoing: &[&TcpListener],
    is_takeover: bool,
) -> Result<TcpListener, BindError> {
    let overlaps =
        |listener: &&TcpListener| listener.local_addr().is_ok_and(|bound| bound.port() == address.port());
    let outgoing: Vec<_> = outgoing.iter().copied().filter(overlaps).collect();
    let set_shared =
        |shared| outgoing.iter().try_for_each(|listener| SockRef::from(*listener).set_reuse_port(shared));
    let listen = || {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.set_reuse_address(true)?;
        socket.set_tcp_nodelay(true)?;
        socket.set_linger(Some(Duration::ZERO))?;
        socket.set_nonblocking(true)?;
        socket.set_reuse_port(is_takeover || !outgoing.is_empty())?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        socket.set_reuse_port(false)?;
        TcpListener::from_std(socket.into())
    };
    let listener = set_shared(true).and_then(|()| listen());
    set_shared(false).and(listener).map_err(|error| BindError { address, error })
}

/// Lets a process of the same user bind the address too.
pub fn share(listener: &TcpListener) -> io::Result<()> {
    SockRef::from(listener).set_reuse_port(true)
}
