//! What a NATS connection needs to know of its port's legs.

use std::fmt;

use super::info::ReceiverTls;
use crate::protocol::{self, PortOutline};

#[derive(Clone, Default)]
pub struct Options {
    pub client_tls: ReceiverTls,
    /// The server's address, if zipwire dials it with no TLS.
    pub plaintext_server: Option<String>,
}

impl Options {
    pub fn new(port: &PortOutline) -> Self {
        Self {
            client_tls: match port.has_tls {
                _ if port.is_compressed || port.listen.is_none() => ReceiverTls::Unknown,
                true => ReceiverTls::Required,
                false => ReceiverTls::Absent,
            },
            plaintext_server: port.is_broker_plaintext.then(|| port.route.clone()),
        }
    }
}

impl protocol::Options for Options {
    fn compresses(&self) -> bool {
        false
    }
}

impl fmt::Display for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.client_tls == ReceiverTls::Required {
            "clients must start TLS before INFO"
        } else {
            ""
        })
    }
}
