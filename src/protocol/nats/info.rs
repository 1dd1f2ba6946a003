//! Rewriting INFO, where it would lead a peer round the proxy, hide its messages or misstate its TLS.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

const OPERATION: &[u8] = b"INFO";

const TLS_REQUIRED: &str = "tls_required";

/// A leaf node that sees no `compression` takes its peer for a server that has none.
const REMOVED: [&str; 4] = ["connect_urls", "ws_connect_urls", "ip", "compression"];

/// They describe the sender's own connection, which ends at zipwire.
const TLS_FIELDS: [&str; 3] = ["tls_available", TLS_REQUIRED, "tls_verify"];

/// Emptied instead: without it, a leaf node decides that it has dialled the wrong port.
const LEAF_URLS: &str = "leafnode_urls";

/// What INFO's TLS fields must tell its receiver.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ReceiverTls {
    #[default]
    Absent,
    Required,
    /// The receiver is another zipwire. It knows its clients' leg, and in release 0.2 passes the server's fields on.
    Unknown,
}

pub struct Rewritten {
    pub line: Vec<u8>,
    /// The original `tls_required`.
    pub sender_requires_tls: bool,
}

/// `None` if the line can pass as it is. One that is not JSON is for the peer to refuse.
pub fn rewrite(line: &[u8], receiver_tls: ReceiverTls) -> Option<Rewritten> {
    let (operation, json) = line.split_at_checked(OPERATION.len())?;
    if !operation.eq_ignore_ascii_case(OPERATION) {
        return None;
    }
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_slice(json).ok()?;
    let count = fields.len();
    let sender_requires_tls = fields.get(TLS_REQUIRED).is_some_and(|value| value.get() == "true");
    fields.retain(|key, _| !REMOVED.contains(&key.as_str()));
    fields.retain(|key, _| receiver_tls == ReceiverTls::Unknown || !TLS_FIELDS.contains(&key.as_str()));
    if let Some(urls) = fields.get_mut(LEAF_URLS) {
        *urls = serde_json::from_str("[]").ok()?;
    } else if fields.len() == count && !sender_requires_tls && receiver_tls != ReceiverTls::Required {
        return None;
    }
    // A client that is set to use TLS refuses a server that doesn't offer it, even after the handshake.
    if receiver_tls == ReceiverTls::Required {
        fields.insert(TLS_REQUIRED.into(), RawValue::TRUE);
    }
    let line = [operation, b" ", &serde_json::to_vec(&fields).ok()?, b"\r\n"].concat();
    Some(Rewritten { line, sender_requires_tls })
}
