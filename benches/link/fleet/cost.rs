//! What management adds to a site's bill, and how closely `site list` matches the link's own count.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::{Context, Result};

use super::{Hub, start_far_hub, wait_until};
use crate::Args;
use crate::messages::Messages;
use crate::network::{LinkProfile, Network};
use crate::peers::Client;
use crate::table::Table;

/// It spans a save of the state at both ends, and ends before the first heartbeat.
const IDLE_TIME: Duration = Duration::from_secs(40);

/// For the handshake and the first PINGs.
const SETTLE_TIME: Duration = Duration::from_secs(1);

const LINK: LinkProfile = LinkProfile::with_rate(10_000);

pub fn measure(input: &Messages, args: &Args) -> Result<()> {
    let mut table = Table::new("fleet");
    measure_management(input, args.rounds, &mut table)?;
    for (name, loss) in [("no loss", 0.0), ("1% loss", 0.01)] {
        table.add(
            "usage, in bytes for 10,000 that the link carried",
            name,
            &input.name,
            measure_accuracy(input, LinkProfile { loss, ..LINK })?,
        );
    }
    table.print(&[]);
    Ok(())
}

/// The managed site has a quota and a deployed model. The static one has neither ports nor a model from the hub.
fn measure_management(input: &Messages, round_count: usize, table: &mut Table) -> Result<()> {
    let network = Network::new(LINK)?;
    let (hub, _hub_process) = start_far_hub(&network, "lines", network.far_address()?)?;
    for (name, options) in [("static", "--static"), ("managed", "")] {
        hub.invite_site(name, options)?;
        let mut site = hub.start_site(name)?;
        hub.wait_for_site(name, |site| site["state"] == "up")?;
        if name == "managed" {
            hub.deploy_model(&input.list[..input.list.len().min(1000)], name)?;
        }
        sleep(2 * SETTLE_TIME);
        for _ in 0..round_count {
            site.stop()?;
            let carried;
            (carried, site) = network.bill(|| hub.start_site(name).inspect(|_| sleep(SETTLE_TIME)))?;
            table.add("IP bytes to reconnect", name, &input.name, carried.bytes);
        }
        let (carried, ()) = network.bill(|| {
            sleep(IDLE_TIME);
            Ok(())
        })?;
        table.add("IP bytes in 40 s of idling", name, &input.name, carried.bytes);
        site.stop()?;
    }
    Ok(())
}

/// Bursts and lone messages, with both ends restarted in between.
fn measure_accuracy(input: &Messages, link: LinkProfile) -> Result<f64> {
    let network = Network::new(link)?;
    let broker = network.at_far_end(|| Ok(TcpListener::bind(network.far_address()?)?))?;
    let address = broker.local_addr()?;
    thread::spawn(move || {
        broker.incoming().flatten().for_each(|socket| drop(std::io::copy(&mut &socket, &mut &socket)))
    });
    let hub = Hub::create(network.far_address()?, "lines", address)?;
    hub.invite_site("plant", "")?;
    let entry = SocketAddr::from((Ipv4Addr::LOCALHOST, address.port()));
    let (carried, ()) = network.bill(|| {
        for messages in input.list.chunks(input.list.len().div_ceil(4)) {
            let (mut hub_process, mut site) = (network.at_far_end(|| hub.start())?, hub.start_site("plant")?);
            wait_until("the site's port", || Ok(Client::connect(entry).and_then(Client::close).is_ok()))?;
            let client = Client::connect(entry)?;
            messages.iter().take(50).try_for_each(|message| client.ping(message))?;
            client.burst(&messages.concat())?;
            client.close()?;
            site.stop()?;
            hub_process.stop()?;
        }
        Ok(())
    })?;
    Ok(10_000.0 * hub.list_sites()?[0]["wire_bytes"].as_f64().context("no wire_bytes")? / carried.bytes)
}
