//! A contestant on an emulated link, with the benchmark as both client and broker.

use std::net::TcpListener;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use socket2::SockRef;

use crate::contestants::{Contestant, Pair, StartPair};
use crate::network::{LinkProfile, Network};
use crate::peers::Client;

const ACCEPT_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Rig {
    pub pair: Pair,
    pub broker: TcpListener,
    pub network: Network,
}

impl Rig {
    /// Returns once a byte has crossed in each direction and the link is idle.
    pub fn new(contestant: &Contestant, link: LinkProfile) -> Result<Self> {
        Self::start(&|network, broker| contestant.start_across(Some(network), broker), link)
    }

    pub fn start(start_pair: StartPair, link: LinkProfile) -> Result<Self> {
        let network = Network::new(link)?;
        let broker = network.at_far_end(|| Ok(TcpListener::bind(network.far_address()?)?))?;
        SockRef::from(&broker).set_read_timeout(Some(ACCEPT_TIMEOUT))?;
        let rig = Self { pair: start_pair(&network, broker.local_addr()?)?, broker, network };
        rig.connect(b"\n")?;
        sleep(Duration::from_millis(200));
        Ok(rig)
    }

    /// The client's and the broker's end of a new connection, once `first` has been echoed.
    pub fn connect(&self, first: &[u8]) -> Result<[Client; 2]> {
        let client = Client::connect(self.pair.entry)?;
        client.send(first)?;
        let server = Client::new(self.broker.accept().context("no connection reached the broker")?.0)?;
        server.expect(first)?;
        server.send_to(&client, first)?;
        Ok([client, server])
    }
}
