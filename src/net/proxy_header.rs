//! The PROXY protocol, versions 1 and 2, by which a relay names the real client.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};

use proxy_header::{Error, ParseConfig, ProxiedAddress, ProxyHeader};

use super::Stream;
use crate::config::ProxyVersion;

const MAX_V1: usize = 107;

/// Version 2's signature and its LOCAL command. The family and a 2-byte length follow.
const V2_LOCAL: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x20";

/// The two ends of the client's own connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoints {
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

impl Endpoints {
    /// A dual-stack listener reports IPv4 addresses in IPv6 form.
    pub fn new(source: SocketAddr, destination: SocketAddr) -> Self {
        let canonical = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
        Self { source: canonical(source), destination: canonical(destination) }
    }
}

/// `None` if the sender speaks for itself, as a health check does.
pub async fn read(stream: &Stream) -> io::Result<Option<Endpoints>> {
    stream.read_prefix(parse).await?
}

/// The outcome and the header's length, once enough has arrived to tell.
pub fn parse(bytes: &[u8]) -> Option<(io::Result<Option<Endpoints>>, usize)> {
    // The library checks the family, which the specification says to ignore here.
    if let Some(rest) = bytes.strip_prefix(V2_LOCAL) {
        let [_family, high, low] = *rest.first_chunk()?;
        let len = V2_LOCAL.len() + 3 + usize::from(u16::from_be_bytes([high, low]));
        return (bytes.len() >= len).then_some((Ok(None), len));
    }
    // The library applies this limit only to a header that comes in pieces.
    let bytes = if bytes.starts_with(b"P") { &bytes[..bytes.len().min(MAX_V1)] } else { bytes };
    match ProxyHeader::parse(bytes, ParseConfig { include_tlvs: false, ..ParseConfig::default() }) {
        Ok((header, len)) => Some((
            Ok(header.proxied_address().map(|ends| Endpoints::new(ends.source, ends.destination))),
            len,
        )),
        Err(Error::BufferTooShort) => None,
        Err(_) => {
            let missing =
                "no valid PROXY header, though `proxy_protocol` lists this peer as one that sends it";
            Some((Err(io::Error::new(ErrorKind::InvalidData, missing)), 0))
        }
    }
}

pub fn encode(version: ProxyVersion, Endpoints { source, destination }: Endpoints) -> io::Result<Vec<u8>> {
    // A header has one address family.
    let widen = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) if source.is_ipv4() != destination.is_ipv4() => {
            SocketAddr::new(ip.to_ipv6_mapped().into(), address.port())
        }
        _ => address,
    };
    let header = ProxyHeader::with_address(ProxiedAddress::stream(widen(source), widen(destination)));
    let mut bytes = Vec::new();
    match version {
        ProxyVersion::V1 => header.encode_v1(&mut bytes),
        ProxyVersion::V2 => header.encode_v2(&mut bytes),
    }
    .map_err(io::Error::other)?;
    Ok(bytes)
}
