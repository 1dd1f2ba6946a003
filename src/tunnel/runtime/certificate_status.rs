//! What the current certificates mean for a tunnel that was created earlier.

use crate::config::{Tunnel, TunnelEnd};
use crate::tls::{Connector, Peer};

pub(super) enum CertificateStatus {
    Valid,
    /// New streams must use a new tunnel.
    Outdated,
    /// The peer would be refused now. As on a port, its open connections continue.
    Untrusted(rustls::Error),
    Revoked,
}

impl CertificateStatus {
    /// `credentials` are those that the tunnel was dialled with.
    pub(super) fn check(peer: &Peer, credentials: Option<&Connector>, config: &Tunnel) -> Self {
        let has_new_credentials = match &config.end {
            TunnelEnd::Listens { tls, .. } => {
                let acceptor = tls.acceptor.current();
                match acceptor.objection(&peer.chain) {
                    Some(_) if acceptor.revokes(&peer.chain) => return Self::Revoked,
                    Some(error) => return Self::Untrusted(error),
                    None => false,
                }
            }
            TunnelEnd::Dials { tls, .. } => {
                let new = tls.connector.current();
                credentials.is_some_and(|old| (&new.identity, &new.trusted) != (&old.identity, &old.trusted))
                    || !new.trusts_chain(&peer.chain)
            }
        };
        if has_new_credentials || peer.has_expired() { Self::Outdated } else { Self::Valid }
    }
}
