//! One HTTP/1.1 exchange without hyper, for a system clock before 1970.
//!
//! hyper formats the current date on every poll, even with `auto_date_header` off, and panics on such a time.

use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::{Method, Request};
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{MAX_REQUEST, Sources, answer};

/// The same limit as hyper's.
const MAX_HEADER_COUNT: usize = 100;

/// `input` is the part of the request that has been read already.
pub async fn serve_request(
    mut client: TcpStream,
    mut input: Vec<u8>,
    sources: Arc<Sources>,
) -> io::Result<()> {
    let request = loop {
        if let Some(request) = parse_request(&input)? {
            break request;
        }
        if input.len() >= MAX_REQUEST || client.read_buf(&mut input).await? == 0 {
            return Err(io::ErrorKind::InvalidData.into());
        }
    };
    let is_head = request.method() == Method::HEAD;
    let (response, body) = answer(request, sources).await?.into_parts();
    let Ok(body) = body.collect().await.map(|body| body.to_bytes());
    let mut output =
        format!("HTTP/1.1 {}\r\nconnection: close\r\ncontent-length: {}\r\n", response.status, body.len())
            .into_bytes();
    for (name, value) in &response.headers {
        output.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    output.extend(b"\r\n");
    if !is_head {
        output.extend(body);
    }
    client.write_all(&output).await
}

/// `None` while the request's header is incomplete.
fn parse_request(input: &[u8]) -> io::Result<Option<Request<()>>> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADER_COUNT];
    let mut parsed = httparse::Request::new(&mut headers);
    if parsed.parse(input).map_err(io::Error::other)?.is_partial() {
        return Ok(None);
    }
    let builder =
        Request::builder().method(parsed.method.unwrap_or_default()).uri(parsed.path.unwrap_or_default());
    let builder =
        parsed.headers.iter().fold(builder, |builder, field| builder.header(field.name, field.value));
    builder.body(()).map(Some).map_err(io::Error::other)
}
