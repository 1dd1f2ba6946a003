//! What only whole processes show: the cost of noise, and a tunnel's memory.

use anyhow::Result;

use crate::contestants::{Contestant, tunnel};
use crate::hub::Hub;
use crate::messages::Messages;
use crate::peers::{Client, echo_broker};
use crate::process::{cpu_of, link_bytes};
use crate::table::Table;
use crate::workloads::THROUGHPUT;

const SITES: usize = 3;

/// What each site sends and gets back, which is enough to fill every table and window.
const FILLING: usize = 2 << 20;

/// A burst there and back, unframed and as messages of two sizes.
pub fn noise(rounds: usize) -> Result<()> {
    let contestants = [
        tunnel("none", "compression = 'none'"),
        tunnel("zstd", "compression = 'zstd'\nhistory = 'shared'"),
        tunnel("auto", ""),
        tunnel("auto, shared", "history = 'shared'"),
    ];
    let (broker, mut table) = (echo_broker()?, Table::new("noise"));
    let noise = Messages::noise(16 << 20).list.concat();
    let framed = |size| noise.chunks(size).flat_map(with_length).collect::<Vec<_>>();
    let shapes = [
        ("raw", "raw", &noise),
        ("64 KiB", "length32", &framed(64 << 10)),
        ("1 KiB", "length32", &framed(1 << 10)),
    ];
    for contestant in contestants.repeat(rounds) {
        for (shape, protocol, bytes) in shapes {
            let pair = contestant.speaking(protocol).start(broker)?;
            let client = Client::connect(pair.entry)?;
            client.ping(&with_length(b"hello"))?;
            let before = link_bytes(pair.link)?;
            let (cpu, ()) = cpu_of(&pair.processes, || client.burst(bytes))?;
            let (carried, plain) = (link_bytes(pair.link)? - before, 2.0 * bytes.len() as f64);
            table.add("link bytes for each 10,000", contestant.name, shape, 1e4 * carried / plain);
            table.add(THROUGHPUT, contestant.name, shape, 1e-6 * plain / cpu);
        }
    }
    table.print(&[("auto", "zstd"), ("auto, shared", "zstd")]);
    Ok(())
}

/// What further tunnels add to a hub that has one, so that the fixed model is left out.
pub fn memory(inputs: &[Messages]) -> Result<()> {
    let (broker, mut table) = (echo_broker()?, Table::new("memory"));
    let mut bytes = Vec::new();
    for (index, input) in inputs.iter().enumerate() {
        for message in &input.list {
            if bytes.len() < FILLING * (index + 1) / inputs.len() {
                bytes.extend(with_length(message));
            }
        }
    }
    let resident_kib = |contestant: Contestant, sites| -> Result<f64> {
        let hub = Hub::start(&contestant.speaking("length32"), 1, sites, broker)?;
        hub.clients.iter().try_for_each(|client| client.burst(&bytes))?;
        Ok(hub.process.resident_kib())
    };
    for contestant in [
        tunnel("predict, shared", "compression = 'predict'\nhistory = 'shared'"),
        tunnel("auto, shared", "history = 'shared'"),
        tunnel("predict, names", "compression = 'predict'"),
        tunnel("predict, message", "compression = 'predict'\nhistory = 'message'"),
    ] {
        let each = (resident_kib(contestant, 1 + SITES)? - resident_kib(contestant, 1)?) / SITES as f64;
        table.add("MiB for a tunnel", contestant.name, "both directions", each / 1024.0);
    }
    table.print(&[]);
    Ok(())
}

fn with_length(message: &[u8]) -> Vec<u8> {
    [&(message.len() as u32).to_be_bytes(), message].concat()
}
