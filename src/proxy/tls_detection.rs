//! Detecting a broker that accepts only TLS, behind a plaintext leg.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use tokio::time::timeout;

use super::broker_handshake::introduce;
use super::probe::{Prober, close_connection};
use crate::buffer::Buffer;
use crate::protocol::{self, TLS_HANDSHAKE_RECORD};
use crate::tls::{SaturatingClock, provider};

/// How long a broker has to react to a request, beyond the time that it takes to reach.
const RESPONSE_TIMEOUT: Duration = Duration::from_millis(750);

const TLS_ALERT_RECORD: u8 = 0x15;
const SERVER_HELLO: u8 = 2;
/// A record header, and the type of its first message.
const RESPONSE_PREFIX_LEN: usize = 6;

#[derive(PartialEq, Eq)]
enum Response {
    ServerHello,
    Alert,
    Closed,
    /// Other data, a timeout, or a failure to connect.
    Inconclusive,
}

pub fn is_tls_alert(bytes: &[u8]) -> bool {
    matches!(bytes, [TLS_ALERT_RECORD, 3, 0..=4, 0, 2, ..])
}

/// Whether the broker answers a ClientHello in TLS and also refuses plaintext, since some accept both.
pub async fn requires_tls(prober: &Prober<'_>, latency: Duration) -> bool {
    let (port, protocol) = (prober.port, prober.port.framing.protocol);
    // The clients of a raw port may do TLS themselves.
    if port.broker_tls.is_some() || !(protocol.is_framed() || protocol.guesses()) {
        return false;
    }
    let Some(hello) = build_client_hello(&prober.address.host) else { return false };
    let send = |request| send_request(prober, request, RESPONSE_TIMEOUT + latency);
    let refuses = async |prefix| matches!(send(prefix).await, Response::Alert | Response::Closed);
    let speaks_tls = async || matches!(send(&hello).await, Response::ServerHello | Response::Alert);
    if let Some(prefix) = protocol.get_request_prefix().filter(|_| port.broker.encoding.is_none()) {
        // In this order, a working broker is sent nothing that is invalid in its protocol.
        return refuses(prefix).await && speaks_tls().await;
    }
    if !speaks_tls().await {
        return false;
    }
    for protocol in protocol::ALL {
        if let Some(prefix) = protocol.get_request_prefix()
            && !refuses(prefix).await
        {
            return false;
        }
    }
    true
}

fn build_client_hello(host: &str) -> Option<Vec<u8>> {
    let builder = ClientConfig::builder_with_details(provider(), Arc::new(SaturatingClock));
    let builder = builder.with_safe_default_protocol_versions().ok()?;
    let config = builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth();
    let mut client =
        ClientConnection::new(config.into(), ServerName::try_from(host.to_owned()).ok()?).ok()?;
    let mut hello = Vec::new();
    client.write_tls(&mut hello).ok()?;
    Some(hello)
}

/// Sends `request` on a new connection.
async fn send_request(prober: &Prober<'_>, request: &[u8], response_timeout: Duration) -> Response {
    let Ok(socket) = prober.dial(&mut ()).await else { return Response::Inconclusive };
    let Ok(broker) = introduce(socket, prober.port, prober.address, None, false).await else {
        return Response::Inconclusive;
    };
    let (mut output, mut input) = <(Buffer, Buffer)>::default();
    output.extend(request);
    let exchange = async {
        // If the broker has closed already, reading finds that.
        let _ = broker.write(&mut output).await;
        while input.len() < RESPONSE_PREFIX_LEN
            && let Ok(1..) = poll_fn(|cx| broker.poll_read(cx, &mut input)).await
        {}
    };
    let has_ended = timeout(response_timeout, exchange).await.is_ok();
    close_connection(broker).await;
    match input[..] {
        [] if has_ended => Response::Closed,
        [TLS_HANDSHAKE_RECORD, 3, _, _, _, SERVER_HELLO, ..] => Response::ServerHello,
        _ if is_tls_alert(&input) => Response::Alert,
        _ => Response::Inconclusive,
    }
}
