//! What a broker is sent before any client data.

use std::io::{self, ErrorKind};

use rustls::pki_types::ServerName;
use tokio::time::timeout;

use crate::address::Address;
use crate::buffer::Buffer;
use crate::config::{BrokerTls, Port};
use crate::metrics::Metered;
use crate::net::Stream;
use crate::net::proxy_header::{self, Endpoints};

/// The PROXY header and the TLS handshake, if the port has them. With no `client`, we speak for ourselves.
pub async fn introduce(
    socket: Metered,
    port: &Port,
    name: &Address,
    client: Option<Endpoints>,
    as_zipwire: bool,
) -> io::Result<Stream> {
    let (local, remote) = (socket.local_addr()?, socket.peer_addr());
    let broker = Stream::new(socket);
    if let Some(version) = port.proxy_version {
        let client = client.map_or_else(|| remote.map(|remote| Endpoints::new(local, remote)), Ok)?;
        let mut header = Buffer::default();
        header.extend(&proxy_header::encode(version, client)?);
        // If the broker has gone already, reading finds its last words and then the reset.
        let _ = broker.write(&mut header).await;
    }
    if let Some(settings) = &port.broker_tls {
        let late = |_| io::Error::new(ErrorKind::TimedOut, "no TLS handshake within `timeouts.handshake`");
        timeout(port.timeouts.handshake, shake_hands(&broker, settings, name, as_zipwire))
            .await
            .map_err(late)??;
    }
    Ok(broker)
}

async fn shake_hands(
    broker: &Stream,
    settings: &BrokerTls,
    name: &Address,
    as_zipwire: bool,
) -> io::Result<()> {
    let name = settings.server_name.clone().map_or_else(|| ServerName::try_from(name.host.clone()), Ok);
    let config = settings.connector.current().config.clone();
    broker.connect_tls(config, name.map_err(io::Error::other)?, as_zipwire).await.map_err(|error| match error
        .kind()
    {
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => io::Error::new(
            ErrorKind::InvalidData,
            "the peer closed during the TLS handshake: check that this address serves TLS, and its log",
        ),
        _ => error,
    })
}
