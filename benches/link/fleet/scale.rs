//! One hub with 1,000 managed sites, each a process of its own, on loopback.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::time::Instant;

use anyhow::Result;

use super::{Hub, wait_until};
use crate::Args;
use crate::peers::{Client, echo_broker};
use crate::process::free_address;
use crate::table::Table;

const SITE_COUNT: u32 = 1000;

pub fn measure(args: &Args) -> Result<()> {
    let (hub, mut table) = (Hub::create(free_address(), "lines", echo_broker()?)?, Table::new("1,000 sites"));
    let (hub_process, mut sites) = (hub.start()?, Vec::new());
    let site_ips = Vec::from_iter((0..SITE_COUNT).map(|index| Ipv4Addr::from_bits(0x7f01_0001 + index)));
    for (index, ip) in site_ips.iter().enumerate() {
        hub.invite_site(&format!("site-{index}"), &format!("--listen {ip}"))?;
        let path = hub.directory.0.path().join(format!("site-{index}.toml"));
        fs::write(&path, format!("threads = 1\n{}", fs::read_to_string(&path)?))?;
        sites.push(hub.start_site(&format!("site-{index}"))?);
    }
    wait_until("every site", || Ok(hub.list_sites()?.iter().all(|site| site["state"] == "up")))?;
    for round in 0..args.rounds {
        let start = Instant::now();
        hub.run_command("site list")?;
        table.add("seconds", "site list", "hub", start.elapsed().as_secs_f64());

        // The broker's address is not loopback by name, so every site takes its port number.
        let (port, start) = (free_address().port(), Instant::now());
        hub.run_command(&format!("service add added-{round}=localhost.:{port}"))?;
        for ip in &site_ips {
            wait_until("a new port", || Ok(TcpStream::connect((*ip, port)).is_ok()))?;
        }
        table.add("seconds", "service add, until every site listens", "hub", start.elapsed().as_secs_f64());
        hub.run_command(&format!("service remove added-{round}"))?;
        for ip in &site_ips {
            wait_until("a port to close", || Ok(Client::connect(SocketAddr::from((*ip, port))).is_err()))?;
        }
    }
    table.add("MiB resident", "hub", "hub", hub_process.resident_kib() / 1024.0);
    table.print(&[]);
    Ok(())
}
