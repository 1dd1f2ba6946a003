//! What a port gives its clients, and the first check of each.

use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::record::{Ledger, Record};
use crate::config::{Port, Route};
use crate::connection::{Close, Reason};
use crate::metrics::{Repair, Site};
use crate::net::proxy_header::Endpoints;
use crate::tunnel::runtime::Endpoint;
use crate::workers::Workers;

/// A reload replaces it while the port's socket stays open.
#[derive(Clone)]
pub struct Service {
    pub port: Arc<Port>,
    /// Open connections watch this for an `allow` list or CRL that rejects them.
    pub updates: watch::Sender<Arc<Port>>,
    pub ledger: Arc<Ledger>,
}

/// A client that has been counted, on its way to being served.
pub struct Admitted {
    pub endpoints: Endpoints,
    pub record: Record,
    /// As it was when the client came.
    pub port: Arc<Port>,
    pub updates: watch::Receiver<Arc<Port>>,
    /// The process doesn't stop while it is kept.
    _permit: TaskTrackerToken,
}

impl Service {
    pub fn is_in_use(&self) -> bool {
        self.ledger.stats.open.get() > 0
    }

    /// Clears the fault of clients that found the port's tunnel down, if one of `endpoints` has it up again.
    pub fn clear_tunnel_fault(&self, endpoints: &[Arc<Endpoint>]) {
        let Route::Tunnel { tunnel, peer, .. } = &self.port.route else { return };
        let faults = &self.ledger.stats.faults;
        let is_usable =
            |site: &Arc<Site>| site.is_up() && peer.as_ref().is_none_or(|peer| *peer == site.peer);
        let is_up = |endpoint: &Arc<Endpoint>| {
            endpoint.name == *tunnel && endpoint.stats.sites().iter().any(is_usable)
        };
        if faults.awaits(Repair::LinkUp) && endpoints.iter().any(is_up) {
            faults.repaired(Repair::LinkUp);
        }
    }

    /// A refusal has been logged already.
    pub fn admit(&self, endpoints: Endpoints, workers: &Workers) -> Result<Admitted, Close> {
        let record = Record::open(self.ledger.clone(), endpoints.source);
        let updates = self.updates.subscribe();
        let open = self.ledger.stats.open.get() as usize;
        let cause = match workers.acquire_permit() {
            _ if self.port.max_connections.is_some_and(|max| open > max) => {
                "the port is at its `max_connections`"
            }
            Some(_permit) => {
                return Ok(Admitted { endpoints, record, port: self.port.clone(), updates, _permit });
            }
            None => Workers::FULL,
        };
        let close = Close::new(Reason::MaxConnections, None, cause);
        record.close(&close);
        Err(close)
    }
}
