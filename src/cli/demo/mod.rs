//! `zipwire demo`

mod tunnel;

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tokio::select;
use tokio::sync::oneshot;

use self::tunnel::Tunnels;
use super::run::{self, Process};
use super::signals::runtime;
use crate::buffer::{Buffer, CHUNK};
use crate::codec::{Codec, End, Medium, Settings};
use crate::config::{Config, Port};
use crate::metrics::Status;
use crate::tls;

const MESSAGES: usize = 1000;
const PATIENCE: Duration = Duration::from_secs(10);

pub fn run() -> Result<()> {
    let broker = start_echo_broker()?.into();
    let tunnels = Tunnels::new(&broker)?;
    let load = move || {
        let config = run::default_config(&broker, Ipv4Addr::LOCALHOST.into())?;
        // Ctrl-C should end a demo at once, even with a netcat still connected.
        tunnels.added_to(Config { drain: Duration::ZERO, ..config })
    };
    let config = load()?;
    let ports: Vec<_> = config.ports.iter().filter(|port| port.client.encoding.is_some()).cloned().collect();
    runtime()?.block_on(async {
        let process = Process::start(config, false).await?;
        let status = process.status().clone();
        // On a thread that nothing waits for, since standard output may block for ever.
        let (done, printed) = oneshot::channel();
        thread::spawn(move || {
            done.send(
                report(&ports, &status).and_then(|report| Ok(io::stdout().write_all(report.as_bytes())?)),
            )
        });
        select! {
            served = process.serve(load) => served,
            Ok(Err(error)) = printed => Err(error),
        }
    })
}

/// Echoes until its client closes, or says `bye`: `openssl s_client` can't half-close.
fn start_echo_broker() -> io::Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = listener.local_addr()?;
    let echo = |mut client: TcpStream| -> io::Result<()> {
        client.set_nodelay(true)?;
        let mut buffer = vec![0; CHUNK];
        while let len @ 1.. = client.read(&mut buffer)? {
            client.write_all(&buffer[..len])?;
            if &buffer[..len] == b"bye\n" || buffer[..len].ends_with(b"\nbye\n") {
                break;
            }
        }
        Ok(())
    };
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|client| drop(thread::spawn(move || echo(client))))
    });
    Ok(address)
}

fn report(ports: &[Arc<Port>], status: &Status) -> Result<String> {
    let messages: Vec<String> = (0..MESSAGES).map(sample_order).collect();
    let plain: usize = messages.iter().map(String::len).sum();
    let mut rows = String::new();
    for port in ports {
        let history = port.client.encoding.as_ref().map_or("", |encoding| encoding.history.name());
        let kind = if port.client_tls.is_some() { "TLS + deflate" } else { "deflate" };
        for (pace, messages) in [("one at a time", &messages[..]), ("all at once", &[messages.concat()])] {
            // As text, so that a socket's broken pipe is not taken for that of standard output.
            let received = exchange(port, messages).map_err(|error| {
                anyhow!("the sample messages did not pass through {}: {error:#}", port.entry)
            })?;
            let saved = 100.0 * (1.0 - received as f64 / plain as f64);
            rows += &format!(
                "  {:<7}{kind:<15}{history:<9}{pace:<15}{received:>8}{saved:>7.0}%\n",
                address(port)?.port()
            );
        }
    }
    let tunnel_rows = tunnel::rows(status, &messages)
        .map_err(|error| anyhow!("the sample messages did not pass through a tunnel: {error:#}"))?;
    let zipwire = std::env::args()
        .next()
        .filter(|path| path.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)));
    let zipwire = zipwire.as_deref().unwrap_or("zipwire");
    Ok(format!(
        "
{MESSAGES} sample messages, {plain} bytes, went through each port to an echo broker and came back intact:

  port   leg            history  sent            bytes back  saved
{rows}
They also went through a tunnel between two zipwires, half at each pace. These are IP bytes in both
directions, with headers and the tunnel's TLS:

  history  sent            no tunnel    tunnel   saved
{tunnel_rows}
With history \"shared\" a message may refer to any earlier one. With \"names\", only JSON keys and
topics are remembered, so that TLS record lengths can't confirm a guess at another message's values.

Try it from another terminal, in this folder:

  printf 'hello\\n' | {zipwire} compress | nc -N localhost 55003 | {zipwire} decompress

  printf 'hello\\nbye\\n' | {zipwire} compress | openssl s_client -quiet -verify_quiet -CAfile certs/ca.pem -servername localhost -connect localhost:55443 | {zipwire} decompress

Serving until Ctrl-C.
"
    ))
}

fn address(port: &Port) -> Result<SocketAddr> {
    port.listen().context("the demo's ports listen")
}

fn sample_order(index: usize) -> String {
    let mixed = fastrand::Rng::with_seed(index as u64).usize(..);
    let (symbol, side) =
        (["EURUSD", "GBPUSD", "USDJPY", "AUDUSD"][mixed % 4], ["buy", "sell"][mixed / 4 % 2]);
    format!(
        "{{\"type\":\"order\",\"id\":{},\"symbol\":\"{symbol}\",\"side\":\"{side}\",\"quantity\":{}000,\"price\":1.{:04},\
         \"account\":\"desk-{}\",\"time_in_force\":\"good_till_cancel\",\"status\":\"accepted\"}}\n",
        700_000 + index,
        1 + mixed % 50,
        mixed % 9973,
        mixed % 7
    )
}

/// Sends each message and checks its echo. Gives the compressed bytes that came back.
fn exchange(port: &Port, messages: &[String]) -> Result<usize> {
    let mut socket = TcpStream::connect(address(port)?)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    if port.client_tls.is_none() {
        return converse(&mut socket, messages);
    }
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file("certs/ca.pem").context("cannot read certs/ca.pem")?)?;
    let config = ClientConfig::builder_with_details(tls::provider(), Arc::new(tls::SaturatingClock))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    converse(&mut StreamOwned::new(ClientConnection::new(config.into(), "localhost".try_into()?)?, socket), messages)
        .context("the demo needs certificates for localhost: run it in another folder, or replace them with `zipwire cert --force`")
}

fn converse(stream: &mut (impl Read + Write), messages: &[String]) -> Result<usize> {
    let settings = Settings::new(Codec::Deflate, Medium::Link);
    let (mut encoder, mut decoder) = (settings.encoder(), settings.decoder());
    let (mut wire, mut plain, mut room) = (Buffer::default(), Buffer::default(), vec![0; CHUNK]);
    let mut received = 0;
    for message in messages.iter().map(String::as_bytes).chain([&b"bye\n"[..]]) {
        encoder.encode(message, End::Flush, &mut wire)?;
        stream.write_all(&wire)?;
        wire.clear();
        let mut echo = Vec::new();
        while echo.len() < message.len() {
            let len = stream.read(&mut room)?;
            ensure!(len > 0, "the connection closed early");
            received += len;
            let mut unread = &room[..len];
            while decoder.decode(&mut unread, &mut plain).map(|()| !plain.is_empty())? {
                echo.extend_from_slice(&plain);
                plain.clear();
            }
        }
        ensure!(echo == message, "a message came back changed");
    }
    Ok(received + io::copy(stream, &mut io::sink())? as usize)
}
