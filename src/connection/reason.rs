//! Why connections end. docs/operations.md explains each reason.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Orderly,
    Drain,
    Probe,
    Reset,
    Decompression,
    Framing,
    MaxMessage,
    Memory,
    Tls,
    Negotiation,
    Timeout,
    Connect,
    Denied,
    MaxConnections,
    ProxyHeader,
    Tunnel,
    Quota,
    Internal,
}

impl Reason {
    pub const ALL: [Self; 18] = [
        Self::Orderly,
        Self::Drain,
        Self::Probe,
        Self::Reset,
        Self::Decompression,
        Self::Framing,
        Self::MaxMessage,
        Self::Memory,
        Self::Tls,
        Self::Negotiation,
        Self::Timeout,
        Self::Connect,
        Self::Denied,
        Self::MaxConnections,
        Self::ProxyHeader,
        Self::Tunnel,
        Self::Quota,
        Self::Internal,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Orderly => "orderly",
            Self::Drain => "drain",
            Self::Probe => "probe",
            Self::Reset => "reset",
            Self::Decompression => "decompression",
            Self::Framing => "framing",
            Self::MaxMessage => "max_message",
            Self::Memory => "memory",
            Self::Tls => "tls",
            Self::Negotiation => "negotiation",
            Self::Timeout => "timeout",
            Self::Connect => "connect",
            Self::Denied => "denied",
            Self::MaxConnections => "max_connections",
            Self::ProxyHeader => "proxy_header",
            Self::Tunnel => "tunnel",
            Self::Quota => "quota",
            Self::Internal => "internal",
        }
    }
}
