//! The plain build, which is the obvious way to write this proxy, and the bare relay, which is
//! the same with no codec. Both get zipwire's buffer size and its kind of runtime.

use std::net::SocketAddr;

use anyhow::Result;
use async_compression::Level;
use async_compression::tokio::bufread::DeflateDecoder;
use async_compression::tokio::write::DeflateEncoder;
use tokio::io::{self, BufReader, BufWriter, copy_bidirectional_with_sizes};
use tokio::net::{TcpSocket, TcpStream};
use zipwire::buffer::CHUNK;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Role {
    Bare,
    /// Compresses towards `upstream`.
    Near,
    /// Compresses towards its clients.
    Far,
}

pub fn serve(role: Role, listen: SocketAddr, upstream: SocketAddr) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind(listen)?;
        let listener = socket.listen(4096)?;
        loop {
            tokio::spawn(relay(role, listener.accept().await?.0, upstream));
        }
    })
}

async fn relay(role: Role, mut client: TcpStream, upstream: SocketAddr) -> io::Result<(u64, u64)> {
    let mut server = TcpStream::connect(upstream).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut plain, link) = match role {
        Role::Bare => return copy_bidirectional_with_sizes(&mut client, &mut server, CHUNK, CHUNK).await,
        Role::Near => (client, server),
        Role::Far => (server, client),
    };
    let (reader, writer) = link.into_split();
    let mut link = io::join(
        DeflateDecoder::new(BufReader::with_capacity(CHUNK, reader)),
        DeflateEncoder::with_quality(BufWriter::with_capacity(CHUNK, writer), Level::Precise(6)),
    );
    copy_bidirectional_with_sizes(&mut plain, &mut link, CHUNK, CHUNK).await
}
