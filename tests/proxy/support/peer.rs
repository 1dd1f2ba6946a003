//! Clients and brokers. Their deflate is not zipwire's: flate2 writes it, and miniz_oxide reads it.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use flate2::Compression;
use flate2::write::DeflateEncoder;
use miniz_oxide::inflate::stream::{InflateState, inflate};
use miniz_oxide::{DataFormat, MZError, MZFlush, MZStatus};
use socket2::SockRef;

use super::PATIENCE;

/// A block of the reserved type, which no inflater accepts.
pub const GARBAGE: &[u8] = &[0x07, 0xff, 0xff, 0xff];

pub fn connect(address: SocketAddr) -> TcpStream {
    prepared(TcpStream::connect(address).unwrap())
}

fn prepared(socket: TcpStream) -> TcpStream {
    socket.set_nodelay(true).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.set_write_timeout(Some(PATIENCE)).unwrap();
    socket
}

pub fn half_close(socket: &TcpStream) {
    socket.shutdown(Shutdown::Write).unwrap();
}

pub fn reset(socket: TcpStream) {
    SockRef::from(&socket).set_linger(Some(Duration::ZERO)).unwrap();
}

pub struct Broker {
    pub address: SocketAddr,
    pub listener: TcpListener,
}

impl Broker {
    pub fn new() -> Self {
        Self::bind(([127, 0, 0, 1], 0).into())
    }

    pub fn bind(address: SocketAddr) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        SockRef::from(&listener).listen(4096).unwrap();
        SockRef::from(&listener).set_read_timeout(Some(PATIENCE)).unwrap();
        Self { address: listener.local_addr().unwrap(), listener }
    }

    pub fn accept(&self) -> TcpStream {
        prepared(self.listener.accept().unwrap().0)
    }

    /// Echoes every connection, and passes a reset back as a reset.
    pub fn echo(self) -> SocketAddr {
        thread::spawn(move || {
            for socket in self.listener.incoming().flatten() {
                socket.set_nodelay(true).unwrap();
                socket.set_read_timeout(None).unwrap();
                thread::spawn(move || io::copy(&mut &socket, &mut &socket).map_err(|_| reset(socket)));
            }
        });
        self.address
    }
}

pub trait Peer: Read + Write {
    #[track_caller]
    fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.write_all(bytes.as_ref()).unwrap();
        self.flush().unwrap();
    }

    #[track_caller]
    fn receive(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.read_exact(&mut bytes).unwrap();
        bytes
    }

    #[track_caller]
    fn expect(&mut self, bytes: impl AsRef<[u8]>) {
        assert_same(&self.receive(bytes.as_ref().len()), bytes.as_ref());
    }

    #[track_caller]
    fn echoes(&mut self, bytes: impl AsRef<[u8]>) {
        self.send(&bytes);
        self.expect(&bytes);
    }

    /// What arrives before an orderly end.
    #[track_caller]
    fn until_end(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.read_to_end(&mut bytes).unwrap();
        bytes
    }

    /// What arrives before a reset.
    #[track_caller]
    fn until_reset(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let end = self.read_to_end(&mut bytes).map_err(|error| error.kind());
        assert_eq!(end, Err(ErrorKind::ConnectionReset));
        bytes
    }
}

impl<T: Read + Write> Peer for T {}

#[track_caller]
pub fn assert_same(actual: &[u8], expected: &[u8]) {
    let show =
        |bytes: &[u8]| format!("{} bytes: {}", bytes.len(), bytes[..bytes.len().min(200)].escape_ascii());
    assert!(actual == expected, "got {}\nnot {}", show(actual), show(expected));
}

/// `bytes` as the start of a stream, ending at a flush point.
pub fn deflated(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.flush().unwrap();
    std::mem::take(encoder.get_mut())
}

/// A stream with raw deflate both ways.
pub struct Deflating<S> {
    pub inner: S,
    pub wire_bytes_received: usize,
    pub saw_final_block: bool,
    encoder: DeflateEncoder<Vec<u8>>,
    decoder: Box<InflateState>,
    unread: Vec<u8>,
}

impl<S: Read + Write> Deflating<S> {
    pub fn new(inner: S) -> Self {
        Self {
            inner,
            wire_bytes_received: 0,
            saw_final_block: false,
            encoder: DeflateEncoder::new(Vec::new(), Compression::default()),
            decoder: InflateState::new_boxed(DataFormat::Raw),
            unread: Vec::new(),
        }
    }

    /// The compressed size of the next bytes to arrive, which must be `bytes` and nothing more.
    pub fn cost_of(&mut self, bytes: impl AsRef<[u8]>) -> usize {
        let before = self.wire_bytes_received;
        self.expect(bytes);
        self.wire_bytes_received - before
    }
}

impl<S: Read> Read for Deflating<S> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let step = inflate(&mut self.decoder, &self.unread, out, MZFlush::None);
            assert!(matches!(step.status, Ok(_) | Err(MZError::Buf)), "{:?}", step.status);
            self.saw_final_block |= step.status == Ok(MZStatus::StreamEnd);
            self.unread.drain(..step.bytes_consumed);
            if step.bytes_written > 0 {
                return Ok(step.bytes_written);
            }
            let mut wire = [0; 16384];
            let len = self.inner.read(&mut wire)?;
            if len == 0 {
                return Ok(0);
            }
            self.wire_bytes_received += len;
            self.unread.extend(&wire[..len]);
        }
    }
}

impl<S: Write> Write for Deflating<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.encoder.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.encoder.flush()?;
        self.inner.write_all(&std::mem::take(self.encoder.get_mut()))?;
        self.inner.flush()
    }
}

/// The reset can come so soon that `connect` is the call to report it.
#[track_caller]
pub fn assert_refused(address: SocketAddr) {
    match TcpStream::connect(address) {
        Ok(socket) => assert_eq!(prepared(socket).until_reset(), b""),
        Err(error) => assert_eq!(error.kind(), ErrorKind::ConnectionReset),
    }
}

/// An address that refuses connections for as long as the socket is kept.
pub fn closed_port() -> (socket2::Socket, SocketAddr) {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, address)
}

/// Sends zeros until the path has taken none for a while, and says how many.
pub fn fill(socket: &mut TcpStream) -> usize {
    socket.set_write_timeout(Some(Duration::from_millis(500))).unwrap();
    let sent = (0..10_000).map_while(|_| socket.write(&[0; 64 << 10]).ok()).sum();
    socket.set_write_timeout(Some(PATIENCE)).unwrap();
    sent
}

/// As if the link to this socket were cut: it hears nothing, and so answers nothing.
pub fn cut_off(socket: &impl AsFd) {
    let drop_every_packet = socket2::SockFilter::new(0x06, 0, 0, 0);
    SockRef::from(socket).attach_filter(&[drop_every_packet]).unwrap();
}

pub fn restore(socket: &impl AsFd) {
    SockRef::from(socket).detach_filter().unwrap();
}
