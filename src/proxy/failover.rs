//! Reaching the broker: its addresses in order, except those known to keep a client waiting.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::time::sleep;
use tracing::{info, warn};

use super::broker_handshake::introduce;
use super::health::{Health, Retrier};
use crate::address::Address;
use crate::buffer::Buffer;
use crate::config::{DialTimeouts, Port};
use crate::connection::{Close, Reason};
use crate::metrics::{Fault, Metered, PortStats, lock};
use crate::net::proxy_header::Endpoints;
use crate::net::{CONNECTION_ATTEMPT_DELAY, Dialler, Stream, race, tls};
use crate::protocol::Side;

const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// What a port has learnt about its broker's addresses.
pub struct Failover {
    stats: Arc<PortStats>,
    health: Arc<Health>,
    outages: Mutex<HashMap<Target, Outage>>,
    /// Brokers that refuse a TLS client which offers zipwire's ALPN name.
    alpn_refusers: Mutex<HashSet<Target>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outage {
    /// Trying it costs a round trip, so every client does.
    Refusing,
    /// It is tried last, and in the background.
    Silent,
}

/// A configured address, and one of the IP addresses that are dialled for it.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Target {
    name: Address,
    ip: SocketAddr,
}

/// One client's attempts to reach the broker.
struct ConnectAttempts<'a> {
    failover: &'a Failover,
    port: &'a Port,
    own_address: Option<SocketAddr>,
    client: Endpoints,
    /// In the order of starting, each with its error once it has failed.
    attempts: RefCell<Vec<(Target, Option<io::Error>)>>,
    resolve_errors: RefCell<Vec<(Address, String)>>,
    /// Held during a handshake. That has its own timeout, so no later address may overtake it.
    handshake_lock: tokio::sync::Mutex<()>,
}

impl Failover {
    pub fn new(stats: Arc<PortStats>, health: Arc<Health>) -> Self {
        Self { stats, health, outages: Mutex::default(), alpn_refusers: Mutex::default() }
    }

    /// `own_address` is where the client reached us. Returns the address that was connected to, too.
    pub async fn connect(
        self: &Arc<Self>,
        port: &Arc<Port>,
        own_address: Option<SocketAddr>,
        client: Endpoints,
    ) -> Result<(Stream, Address), Close> {
        let (attempts, resolve_errors, handshake_lock) = Default::default();
        let connect_attempts = ConnectAttempts {
            failover: self,
            port,
            own_address,
            client,
            attempts,
            resolve_errors,
            handshake_lock,
        };
        let silent = HashSet::from_iter(
            lock(&self.outages)
                .iter()
                .filter(|(_, outage)| **outage == Outage::Silent)
                .map(|(target, _)| target.clone()),
        );
        let silent_names =
            port.addresses().iter().filter(|name| silent.iter().any(|target| target.name == **name));
        let first_pass =
            port.addresses().iter().map(|name| connect_attempts.connect_name(name, &silent, false));
        let attempts =
            first_pass.chain(silent_names.map(|name| connect_attempts.connect_name(name, &silent, true)));
        let Ok((winner, broker)) = race(attempts.collect(), port.timeouts.get_failover_delay()).await else {
            return Err(connect_attempts.into_close());
        };
        // Failures become outages only once another address works. Until then each client logs them.
        self.record_recovery(port, &winner);
        for (name, cause) in connect_attempts.resolve_errors.take() {
            if port.addresses().iter().take_while(|other| **other != winner.name).any(|other| *other == name)
            {
                self.health.note_bypassed(&name, &cause, Retrier::Health);
            }
        }
        for (target, error) in
            connect_attempts.attempts.take().into_iter().take_while(|(target, _)| *target != winner)
        {
            let error = error.unwrap_or_else(|| {
                io::Error::new(ErrorKind::TimedOut, "timed out: a later address answered first")
            });
            // A name often has an IPv6 address at which nothing listens, which is not an outage.
            if target.name != winner.name || error.kind() != ErrorKind::ConnectionRefused {
                self.record_outage(port, target, &error, &winner.name);
            }
        }
        Ok((broker, winner.name))
    }

    fn record_outage(
        self: &Arc<Self>,
        port: &Arc<Port>,
        target: Target,
        error: &io::Error,
        winner: &Address,
    ) {
        let is_silent = matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::HostUnreachable);
        let outage = if is_silent { Outage::Silent } else { Outage::Refusing };
        let previous = lock(&self.outages).insert(target.clone(), outage);
        let cause = tls::explain(error);
        if target.name == *winner {
            // The name works at another IP address, as on a host with no IPv6 route, so no fault is current.
            let fault = Fault::new("failover", format!("{} was passed over: {cause}", target.name));
            self.stats.faults.note(Fault { leg: Some(Side::Broker), ..fault });
        } else {
            let retrier = if is_silent { Retrier::Failover } else { Retrier::Health };
            self.health.note_bypassed(&target.name, &cause, retrier);
        }
        if previous.is_none() {
            warn!(port = port.name, broker = %target.name, ip = %target.ip, cause, "a broker address is down, so clients go to the next");
        }
        if is_silent && previous != Some(Outage::Silent) {
            tokio::task::spawn_local(self.clone().retry_in_background(Arc::downgrade(port), target));
        }
    }

    fn record_recovery(&self, port: &Port, target: &Target) {
        self.health.note_connected(&target.name);
        if lock(&self.outages).remove(target).is_some() {
            info!(port = port.name, broker = %target.name, ip = %target.ip, "a broker address is up again");
        }
    }

    async fn retry_in_background(self: Arc<Self>, port: Weak<Port>, target: Target) {
        while lock(&self.outages).get(&target) == Some(&Outage::Silent) {
            sleep(RETRY_INTERVAL).await;
            let Some(port) = port.upgrade() else { break };
            let timeouts = DialTimeouts {
                connect: port.timeouts.get_failover_delay(),
                ..port.timeouts.get_dial_timeouts()
            };
            let dialler = Dialler { timeouts, ..self.create_dialler(&port, &target.name) };
            if dialler.resolve(port.listen(), &mut ()).await.is_ok_and(|ips| !ips.contains(&target.ip)) {
                break;
            }
            if let Ok(socket) = dialler.connect(&[target.ip], &mut ()).await
                && let Ok(broker) = self.run_handshake(socket, &port, &target, None).await
            {
                let _ = broker.finish(&mut Buffer::default()).await;
                broker.socket.close_in_order();
                return self.record_recovery(&port, &target);
            }
        }
        self.health.resume_probes(&target.name);
        // After a reload or a change in DNS, the next client tries it again.
        lock(&self.outages).retain(|other, outage| (other, *outage) != (&target, Outage::Silent));
    }

    async fn run_handshake(
        &self,
        socket: Metered,
        port: &Port,
        target: &Target,
        client: Option<Endpoints>,
    ) -> io::Result<Stream> {
        let offers_alpn = port.broker_tls.is_some() && !lock(&self.alpn_refusers).contains(target);
        match introduce(socket, port, &target.name, client, offers_alpn).await {
            Err(error) if offers_alpn && tls::refuses_alpn(&error) => {
                lock(&self.alpn_refusers).insert(target.clone());
                let socket = self.create_dialler(port, &target.name).connect(&[target.ip], &mut ()).await?;
                introduce(socket, port, &target.name, client, false).await
            }
            result => result,
        }
    }

    fn create_dialler<'a>(&'a self, port: &'a Port, name: &'a Address) -> Dialler<'a> {
        Dialler::new(name, port.via(), port.timeouts.get_dial_timeouts(), self.stats.wire(Side::Broker))
    }
}

impl ConnectAttempts<'_> {
    /// Tries the IP addresses of `name` that are in `silent`, or those that are not.
    async fn connect_name(
        &self,
        name: &Address,
        silent: &HashSet<Target>,
        tries_silent: bool,
    ) -> Result<(Target, Stream), ()> {
        drop(self.handshake_lock.lock().await);
        let dialler = &self.failover.create_dialler(self.port, name);
        let ips = dialler.resolve(self.own_address, &mut ()).await;
        let ips =
            ips.map_err(|error| self.resolve_errors.borrow_mut().push((name.clone(), error.to_string())))?;
        // Longer than RFC 8305's, since every client would pay for the extra connections on a distant link.
        let delay = CONNECTION_ATTEMPT_DELAY.max(self.port.timeouts.get_failover_delay() / ips.len() as u32);
        let mut targets = Vec::from_iter(ips.into_iter().map(|ip| Target { name: name.clone(), ip }));
        targets.retain(|target| silent.contains(target) == tries_silent);
        loop {
            let attempts = targets.iter().map(|target| async move {
                self.record_attempt(target, None);
                let result = dialler.connect(&[target.ip], &mut ()).await;
                result
                    .map(|socket| (target.clone(), socket))
                    .map_err(|error| self.record_attempt(target, Some(error.into())))
            });
            let (target, socket) = race(attempts.collect(), delay).await.map_err(drop)?;
            let _guard = self.handshake_lock.lock().await;
            match self.failover.run_handshake(socket, self.port, &target, Some(self.client)).await {
                Ok(broker) => return Ok((target, broker)),
                Err(error) => self.record_attempt(&target, Some(error)),
            }
            let attempts = self.attempts.borrow();
            targets
                .retain(|target| !attempts.iter().any(|(other, error)| other == target && error.is_some()));
        }
    }

    fn record_attempt(&self, target: &Target, error: Option<io::Error>) {
        let mut attempts = self.attempts.borrow_mut();
        match attempts.iter_mut().find(|(other, _)| other == target) {
            Some(attempt) => attempt.1 = error,
            None => attempts.push((target.clone(), error)),
        }
    }

    fn into_close(self) -> Close {
        let (attempts, resolve_errors) = (self.attempts.take(), self.resolve_errors.take());
        let mut causes =
            Vec::from_iter(resolve_errors.iter().map(|(name, cause)| format!("{name}: {cause}")));
        causes.dedup();
        let mut reason = Reason::Connect;
        for (Target { name, ip }, error) in
            attempts.iter().filter_map(|(target, error)| Some((target, error.as_ref()?)))
        {
            let has_several_ips = attempts.iter().any(|(other, _)| other.name == *name && other.ip != *ip);
            let ip = if has_several_ips { format!(" at {}", ip.ip()) } else { String::new() };
            causes.push(format!("{name}{ip}: {}", tls::explain(error)));
            reason = if error.kind() == ErrorKind::InvalidData { Reason::Tls } else { Reason::Connect };
        }
        Close::new(reason, Side::Broker, causes.join("; "))
    }
}
