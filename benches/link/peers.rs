//! The client and the echo broker. Every byte that comes back is checked.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::io::BufReader;

pub fn echo_broker() -> Result<SocketAddr> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.set_nodelay(true)?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let listener = runtime.block_on(async { socket.listen(4096) })?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        runtime.block_on(async {
            while let Ok((mut client, _)) = listener.accept().await {
                tokio::spawn(async move {
                    let (reader, mut writer) = client.split();
                    tokio::io::copy_buf(&mut BufReader::with_capacity(64 << 10, reader), &mut writer).await
                });
            }
        })
    });
    Ok(address)
}

pub struct Client(pub TcpStream);

impl Client {
    pub fn connect(address: SocketAddr) -> Result<Self> {
        Self::new(TcpStream::connect(address)?)
    }

    pub fn new(socket: TcpStream) -> Result<Self> {
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(Duration::from_secs(60)))?;
        socket.set_write_timeout(Some(Duration::from_secs(60)))?;
        Ok(Self(socket))
    }

    pub fn send(&self, bytes: &[u8]) -> Result<()> {
        Ok((&self.0).write_all(bytes)?)
    }

    /// For messages that fit in the socket buffers.
    pub fn ping(&self, message: &[u8]) -> Result<()> {
        self.send(message)?;
        self.expect(message)
    }

    pub fn burst(&self, bytes: &[u8]) -> Result<()> {
        self.send_to(self, bytes)
    }

    /// Returns once all of `bytes` have reached `other`.
    pub fn send_to(&self, other: &Self, bytes: &[u8]) -> Result<()> {
        thread::scope(|scope| {
            scope.spawn(|| self.send(bytes));
            other.expect(bytes)
        })
    }

    /// Returns once the close has been all the way round.
    pub fn close(self) -> Result<()> {
        self.0.shutdown(std::net::Shutdown::Write)?;
        ensure!((&self.0).read(&mut [0])? == 0, "more came back than was sent");
        Ok(())
    }

    pub fn expect(&self, bytes: &[u8]) -> Result<()> {
        let mut echo = vec![0; bytes.len().min(256 << 10)];
        for part in bytes.chunks(256 << 10) {
            (&self.0).read_exact(&mut echo[..part.len()])?;
            ensure!(echo[..part.len()] == *part, "the echo differs from what was sent");
        }
        Ok(())
    }
}

/// Works on all the items at once, with a thread for each.
pub fn together<I: Sync, T: Send>(items: &[I], work: impl Fn(&I) -> Result<T> + Sync) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().expect("no panic")).collect()
    })
}

/// A broker that only reads.
pub fn sink() -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        listener
            .incoming()
            .flatten()
            .for_each(|mut peer| drop(thread::spawn(move || io::copy(&mut peer, &mut io::sink()))))
    });
    Ok(address)
}
