//! TLS session caches that stop resuming when a certificate expires, since a resumed handshake
//! verifies no chain.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use rustls::NamedGroup;
use rustls::client::{
    ClientSessionMemoryCache, ClientSessionStore, Tls12ClientSessionValue, Tls13ClientSessionValue,
};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::{ServerSessionMemoryCache, StoresServerSessions};

use super::time::get_current_time;

/// rustls's default.
const SESSION_COUNT: usize = 256;

/// The earliest expiry, in Unix time, of the certificates that one config has accepted.
///
/// It is never reset, because an open connection can store a session at any later time.
/// [`super::Reloading`] replaces the whole config instead.
#[derive(Debug)]
pub struct TrustDeadline(AtomicI64);

impl Default for TrustDeadline {
    fn default() -> Self {
        Self(i64::MAX.into())
    }
}

impl TrustDeadline {
    /// Ignores times before `now`, since verification cannot have depended on those certificates.
    pub fn record_times(&self, expiry_times: impl Iterator<Item = i64>, now: UnixTime) {
        if let Some(earliest) = expiry_times.filter(|time| *time >= now.as_secs().cast_signed()).min() {
            self.0.fetch_min(earliest, Relaxed);
        }
    }

    pub fn record_certificates(&self, certificates: &[CertificateDer], now: UnixTime) {
        let parsed = certificates.iter().flat_map(|der| x509_parser::parse_x509_certificate(der));
        self.record_times(parsed.map(|(_, certificate)| certificate.validity().not_after.timestamp()), now);
    }

    pub fn has_passed(&self) -> bool {
        get_current_time().as_secs().cast_signed() > self.0.load(Relaxed)
    }
}

#[derive(Debug)]
pub struct SessionCache<C> {
    inner: Arc<C>,
    deadline: Arc<TrustDeadline>,
}

impl SessionCache<ServerSessionMemoryCache> {
    pub fn for_server(deadline: Arc<TrustDeadline>) -> Self {
        Self { inner: ServerSessionMemoryCache::new(SESSION_COUNT), deadline }
    }
}

impl SessionCache<ClientSessionMemoryCache> {
    pub fn for_client(deadline: Arc<TrustDeadline>) -> Self {
        Self { inner: ClientSessionMemoryCache::new(SESSION_COUNT).into(), deadline }
    }
}

impl StoresServerSessions for SessionCache<ServerSessionMemoryCache> {
    fn put(&self, key: Vec<u8>, value: Vec<u8>) -> bool {
        self.inner.put(key, value)
    }

    fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.inner.get(key).filter(|_| !self.deadline.has_passed())
    }

    fn take(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.inner.take(key).filter(|_| !self.deadline.has_passed())
    }

    fn can_cache(&self) -> bool {
        self.inner.can_cache()
    }
}

impl ClientSessionStore for SessionCache<ClientSessionMemoryCache> {
    fn set_kx_hint(&self, name: ServerName<'static>, group: NamedGroup) {
        self.inner.set_kx_hint(name, group);
    }

    fn kx_hint(&self, name: &ServerName) -> Option<NamedGroup> {
        self.inner.kx_hint(name)
    }

    fn set_tls12_session(&self, name: ServerName<'static>, session: Tls12ClientSessionValue) {
        self.inner.set_tls12_session(name, session);
    }

    fn tls12_session(&self, name: &ServerName) -> Option<Tls12ClientSessionValue> {
        self.inner.tls12_session(name).filter(|_| !self.deadline.has_passed())
    }

    fn remove_tls12_session(&self, name: &ServerName<'static>) {
        self.inner.remove_tls12_session(name);
    }

    fn insert_tls13_ticket(&self, name: ServerName<'static>, ticket: Tls13ClientSessionValue) {
        self.inner.insert_tls13_ticket(name, ticket);
    }

    fn take_tls13_ticket(&self, name: &ServerName<'static>) -> Option<Tls13ClientSessionValue> {
        self.inner.take_tls13_ticket(name).filter(|_| !self.deadline.has_passed())
    }
}
