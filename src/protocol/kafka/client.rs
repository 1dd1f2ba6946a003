//! A blocking Kafka client, for the requests that zipwire itself sends.
//!
//! Callers parse responses with `Reader`, which never allocates for a length that the broker claims.

use std::io::{self, ErrorKind};

use kafka_protocol::messages::ApiKey;

use super::writer;
use crate::protocol::{BrokerStream, TLS_HANDSHAKE_RECORD};

const CLIENT_ID: &str = "zipwire";

/// Enough for the metadata of thousands of brokers.
const MAX_RESPONSE_SIZE: usize = 1 << 20;

const TLS_ALERT_RECORD: u8 = 0x15;
const TLS_MAJOR_VERSION: u8 = 3;

pub struct Client<'a> {
    stream: &'a mut dyn BrokerStream,
    correlation_id: i32,
}

impl<'a> Client<'a> {
    pub fn new(stream: &'a mut dyn BrokerStream) -> Self {
        Self { stream, correlation_id: 0 }
    }

    /// Returns the response's body. `version` must predate flexible headers.
    /// If the broker disconnects, the error is `disconnect_message`.
    pub fn send_request(
        &mut self,
        key: ApiKey,
        version: i16,
        body: &[u8],
        disconnect_message: &str,
    ) -> io::Result<Vec<u8>> {
        let result = self.write_request(key, version, body).and_then(|()| self.read_response(key));
        result.map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
                io::Error::other(disconnect_message)
            }
            _ => error,
        })
    }

    fn write_request(&mut self, key: ApiKey, version: i16, body: &[u8]) -> io::Result<()> {
        self.correlation_id += 1;
        let request = [
            &(key as i16).to_be_bytes()[..],
            &version.to_be_bytes(),
            &self.correlation_id.to_be_bytes(),
            &writer::string(CLIENT_ID, false),
            body,
        ]
        .concat();
        self.stream.write_all(&[writer::length(request.len(), false), request].concat())?;
        self.stream.flush()
    }

    fn read_response(&mut self, key: ApiKey) -> io::Result<Vec<u8>> {
        let mut prefix = [0; 4];
        self.stream.read_exact(&mut prefix)?;
        if let [TLS_ALERT_RECORD | TLS_HANDSHAKE_RECORD, TLS_MAJOR_VERSION, ..] = prefix {
            return Err(io::Error::other("the broker requires TLS: it responded with a TLS record"));
        }
        let size = u32::from_be_bytes(prefix) as usize;
        if size > MAX_RESPONSE_SIZE {
            return Err(build_malformed_error(key));
        }
        let mut response = vec![0; size];
        self.stream.read_exact(&mut response)?;
        let body = response.strip_prefix(&self.correlation_id.to_be_bytes());
        body.map(<[u8]>::to_vec).ok_or_else(|| build_malformed_error(key))
    }
}

pub fn build_malformed_error(key: ApiKey) -> io::Error {
    io::Error::other(format!("the response is not a valid Kafka {key:?} response"))
}
