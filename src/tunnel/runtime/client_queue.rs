//! Clients that wait for a tunnel, in the order of arrival.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use humantime::format_duration;
use tokio::time::timeout;

use super::Client;
use super::endpoint::Endpoint;
use super::error::Refusal;
use crate::config::Route;
use crate::connection::{Close, Reason};
use crate::metrics::lock;
use crate::protocol::Side;

/// How long a client waits while the hub's port refuses connections, as it does during a restart.
const RESTART_GRACE_PERIOD: Duration = Duration::from_secs(5);

const EXPIRY_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct ClientQueue(Mutex<State>);

#[derive(Default)]
struct State {
    /// A task serves the queue while this is not empty.
    clients: VecDeque<PendingClient>,
    /// The outcome of the latest dial, if that was a refusal.
    refusal: Option<(Refusal, Instant)>,
}

/// A client that has no tunnel yet.
pub(super) struct PendingClient {
    pub(super) client: Box<dyn Client>,
    arrival: Instant,
}

impl ClientQueue {
    pub(super) fn push(&self, client: PendingClient, endpoint: &Arc<Endpoint>) {
        let mut state = lock(&self.0);
        if state.clients.is_empty() {
            tokio::spawn(serve_queue(endpoint.clone()));
        }
        state.clients.push_back(client);
    }

    pub(super) fn is_empty(&self) -> bool {
        lock(&self.0).clients.is_empty()
    }

    pub(super) fn set_refusal(&self, refusal: Option<Refusal>) {
        lock(&self.0).refusal = refusal.map(|refusal| (refusal, Instant::now()));
    }

    /// Routes or rejects each client that need not wait. Returns whether any remain.
    fn dispatch(&self, endpoint: &Endpoint) -> bool {
        let mut state = lock(&self.0);
        for client in std::mem::take(&mut state.clients) {
            let Err(client) = endpoint.try_route(client) else { continue };
            match client.check_expiry(endpoint, state.refusal) {
                Ok(()) => state.clients.push_back(client),
                Err(close) => client.client.reject(&close),
            }
        }
        !state.clients.is_empty()
    }
}

async fn serve_queue(endpoint: Arc<Endpoint>) {
    let mut tunnels = endpoint.tunnels.subscribe();
    while endpoint.client_queue.dispatch(&endpoint) {
        let _ = timeout(EXPIRY_INTERVAL, tunnels.changed()).await;
    }
}

impl PendingClient {
    pub(super) fn new(client: Box<dyn Client>) -> Self {
        Self { client, arrival: Instant::now() }
    }

    /// The name that the tunnel's other end must have.
    pub(super) fn get_required_peer(&self) -> Option<&String> {
        match &self.client.get_port().route {
            Route::Tunnel { peer, .. } => peer.as_ref(),
            Route::Dial { .. } => None,
        }
    }

    /// A configured `timeouts.connect` is the whole wait. The default ends early at a refusal, as TCP's does.
    fn check_expiry(&self, endpoint: &Endpoint, refusal: Option<(Refusal, Instant)>) -> Result<(), Close> {
        let (timeouts, elapsed) = (self.client.get_port().timeouts, self.arrival.elapsed());
        let refusal = refusal.filter(|(_, time)| *time >= self.arrival && timeouts.connect.is_none());
        let outcome = match refusal {
            Some((Refusal::Handshake, _)) => "was down, and its other end refused".into(),
            Some((Refusal::Port, _)) if elapsed >= RESTART_GRACE_PERIOD => {
                "was down, and its other end refused".into()
            }
            _ if endpoint.retired.is_cancelled() => "was down, and is no longer dialled or served".into(),
            _ if elapsed >= timeouts.get_connect_timeout() => {
                format!(
                    "was down for `timeouts.connect` ({})",
                    format_duration(timeouts.get_connect_timeout())
                )
            }
            _ => return Ok(()),
        };
        let peer = self.get_required_peer().map_or(String::new(), |peer| format!(" from {peer:?}"));
        let detail = endpoint.stats.trouble().map_or(String::new(), |trouble| format!(": {trouble}"));
        Err(Close::new(
            Reason::Connect,
            Side::Broker,
            format!("the tunnel {:?}{peer} {outcome}{detail}", endpoint.name),
        ))
    }
}
