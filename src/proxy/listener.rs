//! One accept loop.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use socket2::{SockFilter, SockRef};
use tokio::net::TcpListener;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use crate::net::proxy_header::Endpoints;

/// With no descriptor free, accept fails at once and the socket stays readable.
const RETRY_ACCEPT: Duration = Duration::from_millis(50);
const REPEAT_WARNING: Duration = Duration::from_secs(10);

/// Takes a client, with the two ends of its connection. A reload replaces it while the socket stays open.
pub type Admit = Arc<dyn Fn(TcpStream, Endpoints) + Send + Sync>;

/// Dropping it closes the socket.
pub struct Listener {
    /// Of its port or tunnel, and as the config has it.
    pub name: String,
    pub address: SocketAddr,
    pub socket: Arc<TcpListener>,
    admit: Admit,
    _accepting: AbortOnDropHandle<()>,
}

impl Listener {
    pub fn start(name: String, address: SocketAddr, socket: Arc<TcpListener>, admit: Admit) -> Self {
        let accepting = tokio::spawn(accept_forever(name.clone(), socket.clone(), admit.clone()));
        Self { name, address, socket, admit, _accepting: AbortOnDropHandle::new(accepting) }
    }

    /// With port number 0 the kernel chooses, so only the name tells such listeners apart.
    pub fn serves(&self, name: &str, address: SocketAddr) -> bool {
        self.address == address && (address.port() != 0 || self.name == name)
    }

    /// Lets handshakes finish but none begin, so that closing resets no client that has connected.
    pub fn ignore_new_clients(&self) {
        // Classic BPF: load the TCP flags; if SYN is set, keep none of the packet, else all of it.
        let drop_syn = [(0x30, 0, 0, 13), (0x45, 0, 1, 0x02), (0x06, 0, 0, 0), (0x06, 0, 0, u32::MAX)];
        let _ = SockRef::from(&*self.socket)
            .attach_filter(&drop_syn.map(|(code, yes, no, value)| SockFilter::new(code, yes, no, value)));
    }

    /// Serves the clients that the kernel has already let in, since closing would reset them.
    pub fn close(self) {
        while let Ok((client, peer)) = SockRef::from(&*self.socket).accept() {
            if let (Ok(()), Some(peer)) = (client.set_nonblocking(true), peer.as_socket()) {
                let _ = hand_over(client.into(), peer, &self.admit);
            }
        }
        let _ = SockRef::from(&*self.socket).shutdown(std::net::Shutdown::Both);
    }
}

async fn accept_forever(name: String, socket: Arc<TcpListener>, admit: Admit) {
    let mut warned: Option<Instant> = None;
    loop {
        let accepted = socket.accept().await;
        match accepted.and_then(|(client, peer)| hand_over(client.into_std()?, peer, &admit)) {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if warned.is_none_or(|warned| warned.elapsed() >= REPEAT_WARNING) {
                    warned = Some(Instant::now());
                    warn!(port = name, %error, "cannot accept connections");
                }
                sleep(RETRY_ACCEPT).await;
            }
        }
    }
}

fn hand_over(socket: TcpStream, peer: SocketAddr, admit: &Admit) -> io::Result<()> {
    let endpoints = Endpoints::new(peer, socket.local_addr()?);
    admit(socket, endpoints);
    Ok(())
}
