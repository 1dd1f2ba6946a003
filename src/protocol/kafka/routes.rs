//! Which of our ports stands for which broker.

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, PoisonError};

use crate::address::Address;

/// More brokers than a cluster has, so that one which invents addresses can't grow memory.
const MAX_REPORTED: usize = 1024;

pub struct Route {
    /// The address to announce.
    pub ours: Address,
    /// Of brokers that would share a port, it leads to the one with the lowest.
    pub rank: usize,
}

#[derive(Default)]
pub struct Routes {
    advertised: HashMap<Address, Route>,
    reported: Mutex<HashSet<Address>>,
}

impl Routes {
    /// Pairs of a broker's own address and the one to announce. Of two for a broker, the last wins.
    pub fn new(routes: impl IntoIterator<Item = (Address, Address)>) -> Self {
        let route = |(real, ours): (Address, _)| (real.canonical(), Route { ours, rank: 0 });
        Self { advertised: routes.into_iter().map(route).collect(), ..Self::default() }
    }

    /// Adds pairs, best first, for addresses that may be other names of the brokers that have a port.
    pub fn with_aliases(mut self, aliases: impl IntoIterator<Item = (Address, Address)>) -> Self {
        for (rank, (real, ours)) in (1..).zip(aliases) {
            self.advertised.entry(real.canonical()).or_insert(Route { ours, rank });
        }
        self
    }

    pub fn find(&self, broker: &Address) -> Option<&Route> {
        self.advertised.get(&broker.canonical())
    }

    /// True the first time that a broker is found to have no port.
    pub fn is_news(&self, broker: &Address) -> bool {
        let mut reported = self.reported.lock().unwrap_or_else(PoisonError::into_inner);
        reported.len() < MAX_REPORTED && reported.insert(broker.clone())
    }
}
