//! The demo's tunnels, which have both their ends in this process.

use std::fmt::Write as _;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::thread;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::PATIENCE;
use crate::address::Address;
use crate::cli::cert;
use crate::config::Config;
use crate::metrics::{Listed, Status};
use crate::protocol::Side;
use crate::sys::{self, ByteAccounting};

const HISTORIES: [&str; 2] = ["names", "shared"];

pub struct Tunnels {
    /// For certificates of their own, since those in certs/ may be the user's.
    folder: TempDir,
    text: String,
}

impl Tunnels {
    pub fn new(broker: &Address) -> Result<Self> {
        let (folder, mut text) = (TempDir::new()?, String::new());
        cert::write_all(folder.path(), &["127.0.0.1".into()], false)?;
        // Held together, so that no two are the same.
        let sockets = [(); 4].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
        let free: Vec<SocketAddr> =
            sockets.into_iter().map(|socket| socket?.local_addr()).collect::<Result<_, _>>()?;
        for (history, [hub, site]) in HISTORIES.into_iter().zip(free.as_chunks().0) {
            write!(
                text,
                r#"
                [[tunnel]]
                name = "hub-{history}"
                listen = "{hub}"
                history = "{history}"
                tls = {{ cert = "server.pem", key = "server.key", client_ca = "ca.pem" }}
                [[port]]
                name = "echo-{history}"
                tunnel = "hub-{history}"
                protocol = "lines"
                broker.address = "{broker}"
                [[tunnel]]
                name = "site-{history}"
                connect = "{hub}"
                history = "{history}"
                tls = {{ cert = "client.pem", key = "client.key", ca = "ca.pem" }}
                [[port]]
                name = "site-{history}"
                listen = "{site}"
                protocol = "lines"
                broker = {{ tunnel = "site-{history}", service = "echo-{history}" }}
                "#
            )?;
        }
        Ok(Self { folder, text })
    }

    pub fn added_to(&self, mut config: Config) -> Result<Config> {
        let ours = Config::parse(&self.text, &self.folder.path().join("demo.toml"))?;
        config.ports.extend(ours.ports);
        config.tunnels.extend(ours.tunnels);
        Ok(Config { state_directory: self.folder.path().join("state"), ..config })
    }
}

/// A row for each history and pace. The client's own leg is what the link would carry with no tunnel.
pub fn rows(status: &Status, messages: &[String]) -> Result<String> {
    let (ports, tunnels, mut rows) = (status.ports.load(), status.tunnels.load(), String::new());
    for history in HISTORIES {
        let name = format!("site-{history}");
        let Listed { config: port, stats, .. } =
            ports.iter().find(|port| *port.config.name == name).context("no such port")?;
        let Listed { stats: link, .. } = tunnels
            .iter()
            .find(|Listed { config: tunnel, .. }| *tunnel.name == name)
            .context("no such tunnel")?;
        let socket = TcpStream::connect(super::address(port)?)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        // A tunnel has one handshake however long it lasts, so that is left out.
        echo(&socket, "hello\n")?;
        // No history gets to see a message twice.
        let (first, second) = messages.split_at(messages.len() / 2);
        for (pace, messages) in [("one at a time", first), ("all at once", &[second.concat()])] {
            let meters = [stats.wire(Side::Client), &link.wire];
            let before = meters.map(|meter| meter.read());
            messages.iter().try_for_each(|message| echo(&socket, message))?;
            if sys::get_byte_accounting() == ByteAccounting::Unavailable {
                writeln!(rows, "  {history:<9}{pace:<15} unavailable: this kernel does not count IP bytes")?;
                continue;
            }
            let [plain, carried] = [0, 1].map(|index| meters[index].read() - before[index]);
            let saved = 100.0 * (1.0 - carried as f64 / plain as f64);
            writeln!(rows, "  {history:<9}{pace:<15}{plain:>10}{carried:>10}{saved:>7.0}%")?;
        }
    }
    Ok(rows)
}

fn echo(mut socket: &TcpStream, message: &str) -> Result<()> {
    let mut back = vec![0; message.len()];
    thread::scope(|scope| {
        scope.spawn(move || socket.write_all(message.as_bytes()));
        socket.read_exact(&mut back)
    })?;
    ensure!(back == message.as_bytes(), "a message came back changed");
    Ok(())
}
