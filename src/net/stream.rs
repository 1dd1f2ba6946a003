//! One leg's socket, with or without TLS, shared by the two directions of one task.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::TlsStream;

use super::socket::Socket;
use super::tls::{self, KeyLife};
use super::wire::{Gate, Wire};
use crate::buffer::{Buffer, CHUNK};
use crate::metrics::Metered;

pub struct Stream {
    pub socket: Rc<Socket>,
    transport: RefCell<Transport>,
    /// Met behind data in one read, and reported by the next.
    read_error: Cell<Option<io::Error>>,
    key_life: Cell<KeyLife>,
}

enum Transport {
    Plain(Wire),
    Tls(Box<TlsStream<Wire>>),
}

trait Io: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Io for T {}

impl Transport {
    fn io(&mut self) -> Pin<&mut dyn Io> {
        match self {
            Self::Plain(wire) => Pin::new(wire),
            Self::Tls(tls) => Pin::new(&mut **tls),
        }
    }

    fn wire(&mut self) -> &mut Wire {
        match self {
            Self::Plain(wire) => wire,
            Self::Tls(tls) => tls.get_mut().0,
        }
    }

    /// Judges a FIN that came with no close_notify.
    fn check_unannounced_end(&mut self) -> io::Result<()> {
        let is_zipwire = matches!(self, Self::Tls(tls) if tls::is_with_zipwire(tls));
        let cause = match self.wire().gate.as_ref().is_none_or(Gate::at_boundary) {
            false => "the stream ends inside a TLS record",
            true if is_zipwire => {
                "the stream from the other zipwire was cut short: it ends with no close_notify"
            }
            // Many peers send none. The codec and the framer judge where they stopped.
            true => return Ok(()),
        };
        Err(io::Error::new(ErrorKind::InvalidData, cause))
    }
}

impl Stream {
    pub fn new(socket: Metered) -> Self {
        let socket = Rc::new(Socket::new(socket));
        Self {
            transport: Transport::Plain(Wire::new(socket.clone())).into(),
            socket,
            read_error: Cell::new(None),
            key_life: KeyLife::ENDLESS.into(),
        }
    }

    /// Appends what has arrived, up to a chunk, and gives 0 at an orderly end.
    pub fn poll_read(&self, cx: &mut Context, into: &mut Buffer) -> Poll<io::Result<usize>> {
        if let Some(error) = self.read_error.take() {
            return Poll::Ready(Err(error));
        }
        let mut transport = self.transport.borrow_mut();
        let mut room = ReadBuf::new(into.spare(CHUNK));
        let mut result = Poll::Ready(Ok(()));
        while room.remaining() > 0 {
            let before = room.remaining();
            result = transport.io().poll_read(cx, &mut room);
            if room.remaining() == before {
                break;
            }
        }
        let len = room.filled().len();
        into.commit(len);
        if len > 0 {
            // An end of input will be met again, and judged then.
            if let Poll::Ready(Err(error)) = result
                && error.kind() != ErrorKind::UnexpectedEof
            {
                self.read_error.set(Some(error));
            }
            return Poll::Ready(Ok(len));
        }
        Poll::Ready(match ready!(result) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                transport.check_unannounced_end().map(|()| 0)
            }
            result => result.map(|()| 0),
        })
    }

    /// Sends and consumes all of `from`.
    pub fn poll_write(&self, cx: &mut Context, from: &mut Buffer) -> Poll<io::Result<()>> {
        let mut transport = self.transport.borrow_mut();
        while !from.is_empty() {
            self.key_life.get().after(from.len())?;
            let len = ready!(transport.io().poll_write(cx, from))?;
            self.key_life.set(self.key_life.get().after(len)?);
            from.consume(len);
        }
        transport.io().poll_flush(cx)
    }

    pub async fn write(&self, from: &mut Buffer) -> io::Result<()> {
        poll_fn(|cx| self.poll_write(cx, from)).await
    }

    /// Sends `trailer`, close_notify and FIN.
    pub async fn finish(&self, trailer: &mut Buffer) -> io::Result<()> {
        self.socket.begin_ending();
        self.write(trailer).await?;
        poll_fn(|cx| self.transport.borrow_mut().io().poll_shutdown(cx)).await
    }

    /// Whether the peer sends anything before it closes or resets.
    pub async fn speaks(&self) -> bool {
        self.read_prefix(|start| (!start.is_empty()).then_some(((), 0))).await.is_ok()
    }

    /// Reads until `parse` accepts the first bytes, and drops as many as it says it used.
    pub async fn read_prefix<T>(&self, parse: impl Fn(&[u8]) -> Option<(T, usize)>) -> io::Result<T> {
        poll_fn(|cx| {
            let mut transport = self.transport.borrow_mut();
            let wire = transport.wire();
            loop {
                if let Some((parsed, used)) = parse(&wire.ahead) {
                    wire.ahead.consume(used);
                    return Poll::Ready(Ok(parsed));
                }
                if ready!(wire.poll_read_ahead(cx))? == 0 {
                    return Poll::Ready(Err(ErrorKind::UnexpectedEof.into()));
                }
            }
        })
        .await
    }

    /// Gives the client's certificates.
    pub async fn accept_tls(&self, config: Arc<ServerConfig>) -> io::Result<Vec<CertificateDer<'static>>> {
        let tls = tls::accept(config, self.take_wire(Some(Gate::default()))).await?;
        let certificates = tls.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        self.enter_tls(tls);
        Ok(certificates)
    }

    pub async fn connect_tls(
        &self,
        config: Arc<ClientConfig>,
        name: ServerName<'static>,
        as_zipwire: bool,
    ) -> io::Result<()> {
        let tls = tls::connect(config, name, as_zipwire, self.take_wire(Some(Gate::default()))).await?;
        self.enter_tls(tls);
        Ok(())
    }

    /// Waits for the peer's close_notify, answers it, and carries on in clear.
    pub async fn leave_tls(&self) -> io::Result<()> {
        let mut unexpected = Buffer::default();
        if poll_fn(|cx| self.poll_read(cx, &mut unexpected)).await? > 0 {
            return Err(io::Error::new(
                ErrorKind::InvalidData,
                "data came where the downgrade's close_notify was due",
            ));
        }
        if let Transport::Tls(tls) = &mut *self.transport.borrow_mut() {
            tls.get_mut().1.send_close_notify();
        }
        self.write(&mut Buffer::default()).await?;
        let wire = self.take_wire(None);
        self.transport.replace(Transport::Plain(wire));
        self.key_life.set(KeyLife::ENDLESS);
        Ok(())
    }

    fn take_wire(&self, gate: Option<Gate>) -> Wire {
        let mut wire = Wire::new(self.socket.clone());
        wire.ahead = std::mem::take(&mut self.transport.borrow_mut().wire().ahead);
        wire.gate = gate;
        wire
    }

    fn enter_tls(&self, tls: TlsStream<Wire>) {
        self.key_life.set(KeyLife::of(&tls));
        self.transport.replace(Transport::Tls(tls.into()));
    }

    /// Drops what has arrived, beneath any TLS, and gives 0 at the end of input.
    pub fn poll_discard(&self, cx: &mut Context) -> Poll<io::Result<usize>> {
        let mut transport = self.transport.borrow_mut();
        let wire = transport.wire();
        wire.poll_read_ahead(cx).map_ok(|len| {
            wire.ahead.clear();
            len
        })
    }
}
