//! The read-only HTTP endpoint: metrics, health, and a status page.

mod dateless;
mod fleet;
mod metrics;
mod status;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use socket2::SockRef;
use tokio::io::{self, AsyncReadExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinError, spawn_blocking};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::clock;
use crate::fleet::Fleet;
use crate::metrics::Status;
use crate::net::proxy_header;

/// One more ends the oldest, so that silent clients can neither block a health check nor use up
/// the proxy's descriptors.
const MAX_CLIENTS: usize = 32;
const MAX_EXCHANGE: Duration = Duration::from_secs(10);
const MAX_REQUEST: usize = 32 << 10;

const TEXT: &str = "text/plain; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const PAGE_POLICY: &str =
    "default-src 'none'; script-src 'self'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:";

/// What the endpoint reports on.
struct Sources {
    status: Arc<Status>,
    fleet: Arc<Fleet>,
}

/// Dropping it closes the socket.
pub struct Admin {
    pub listen: SocketAddr,
    pub socket: Arc<TcpListener>,
    _serving: AbortOnDropHandle<()>,
}

impl Admin {
    pub fn start(listen: SocketAddr, socket: TcpListener, status: Arc<Status>, fleet: Arc<Fleet>) -> Self {
        let sources = Arc::new(Sources { status, fleet });
        tracing::info!(address = %socket.local_addr().unwrap_or(listen), "admin endpoint");
        let socket = Arc::new(socket);
        Self {
            listen,
            socket: socket.clone(),
            _serving: AbortOnDropHandle::new(tokio::spawn(serve(socket, sources))),
        }
    }
}

async fn serve(socket: Arc<TcpListener>, sources: Arc<Sources>) {
    let mut clients = VecDeque::<AbortOnDropHandle<_>>::new();
    loop {
        let Ok((client, _)) = socket.accept().await else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        clients.retain(|client| !client.is_finished());
        if clients.len() == MAX_CLIENTS {
            clients.pop_front();
        }
        clients.push_back(AbortOnDropHandle::new(tokio::spawn(timeout(
            MAX_EXCHANGE,
            exchange(client, sources.clone()),
        ))));
        // Clients that have already sent their request finish before they can be pushed out.
        tokio::task::yield_now().await;
    }
}

async fn exchange(mut client: TcpStream, sources: Arc<Sources>) -> io::Result<()> {
    let _ = SockRef::from(&client).set_linger(None);
    let ahead = skip_proxy_header(&mut client).await?;
    if clock::get_unix_time().is_err() {
        return dateless::serve_request(client, ahead, sources).await;
    }
    let (reader, writer) = client.split();
    let service = service_fn(|request: Request<_>| answer(request.map(drop), sources.clone()));
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST)
        .serve_connection(TokioIo::new(io::join(ahead.chain(reader), writer)), service);
    connection.await.map_err(io::Error::other)
}

/// A load balancer that sends a PROXY header to a port sends one with its health checks too. Nothing
/// here depends on who asks, so anyone may. Gives the bytes that were read but are not part of one.
async fn skip_proxy_header(client: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut ahead = Vec::with_capacity(1024);
    while client.read_buf(&mut ahead).await? > 0 {
        if let Some((_, header_len)) = proxy_header::parse(&ahead) {
            ahead.drain(..header_len);
            break;
        }
    }
    Ok(ahead)
}

/// The figures take a system call for each open socket, which must not hold up accepting.
async fn answer(request: Request<()>, sources: Arc<Sources>) -> Result<Response<Full<Bytes>>, JoinError> {
    match request.uri().path() {
        "/metrics" | "/status.json" | "/usage.json" => {
            spawn_blocking(move || respond(&request, &sources)).await
        }
        _ => Ok(respond(&request, &sources)),
    }
}

fn respond(request: &Request<()>, sources: &Sources) -> Response<Full<Bytes>> {
    let (code, kind, body): (_, _, Bytes) = match request.uri().path() {
        _ if !matches!(*request.method(), Method::GET | Method::HEAD) => {
            (StatusCode::METHOD_NOT_ALLOWED, TEXT, "read-only\n".into())
        }
        "/healthz" => (StatusCode::OK, TEXT, "ok\n".into()),
        "/readyz" if sources.status.draining.load(Relaxed) => {
            (StatusCode::SERVICE_UNAVAILABLE, TEXT, "draining\n".into())
        }
        "/readyz" => (StatusCode::OK, TEXT, "ready\n".into()),
        "/metrics" => {
            let dialect = metrics::Dialect::accepted(
                request.headers().get(header::ACCEPT).and_then(|accept| accept.to_str().ok()),
            );
            (StatusCode::OK, dialect.content_type(), metrics::render(sources, dialect).into())
        }
        "/status.json" => {
            (StatusCode::OK, "application/json", format!("{:#}\n", status::render(sources)).into())
        }
        "/usage.json" => match fleet::render_usage(&sources.fleet, request.uri().query().unwrap_or_default())
        {
            Ok(Some(usage)) => (StatusCode::OK, "application/json", format!("{usage}\n").into()),
            Ok(None) => (StatusCode::NOT_FOUND, TEXT, "no such site: give ?tunnel=NAME&site=NAME\n".into()),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, TEXT, format!("{error}\n").into()),
        },
        "/" => (StatusCode::OK, "text/html; charset=utf-8", include_str!("page.html").into()),
        "/page.js" => (StatusCode::OK, SCRIPT, include_str!("page.js").into()),
        "/dom.js" => (StatusCode::OK, SCRIPT, include_str!("dom.js").into()),
        "/fleet.js" => (StatusCode::OK, SCRIPT, include_str!("fleet.js").into()),
        "/fleet_table.js" => (StatusCode::OK, SCRIPT, include_str!("fleet_table.js").into()),
        "/format.js" => (StatusCode::OK, SCRIPT, include_str!("format.js").into()),
        "/site_dialog.js" => (StatusCode::OK, SCRIPT, include_str!("site_dialog.js").into()),
        "/report.js" => (StatusCode::OK, SCRIPT, include_str!("report.js").into()),
        _ => (StatusCode::NOT_FOUND, TEXT, "not found\n".into()),
    };
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = code;
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::ALLOW, "GET, HEAD"),
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, PAGE_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
