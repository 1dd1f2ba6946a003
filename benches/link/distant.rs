//! Delay, throughput and silence over the 40 ms link. The benchmark holds both ends of
//! each connection.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::Args;
use crate::contestants;
use crate::messages::Messages;
use crate::network::LinkProfile;
use crate::peers::{Client, together};
use crate::rig::Rig;
use crate::table::Table;

const REQUESTS: usize = 20;

/// One period of a tunnel's default `heartbeat`.
const SILENT_MINUTES: u64 = 2;

const FAST_LINK: LinkProfile = LinkProfile::with_rate(100_000);

fn round_trip([client, server]: &[Client; 2], message: &[u8]) -> Result<()> {
    client.send_to(server, message)?;
    server.send_to(client, message)
}

fn millis<T>(work: impl FnOnce() -> Result<T>) -> Result<f64> {
    let start = Instant::now();
    work().map(|_| start.elapsed().as_secs_f64() * 1e3)
}

pub fn replies(input: &Messages, args: &Args) -> Result<()> {
    let mut table = Table::new("replies");
    for contestant in contestants::beside_tunnels(&["direct", "ssh", "pair"], args)? {
        let rig = Rig::new(&contestant, FAST_LINK)?;
        let (ends, mut messages) = (rig.connect(b"\n")?, input.list.iter());
        for message in messages.by_ref().take(REQUESTS) {
            table.add("ms", contestant.name, "request and reply", millis(|| round_trip(&ends, message))?);
        }
        for message in messages.take(REQUESTS) {
            table.add("ms", contestant.name, "first reply", millis(|| rig.connect(message))?);
        }
    }
    table.print(&[]);
    Ok(())
}

/// From the first byte to the last, so slow start counts.
pub fn fill(args: &Args) -> Result<()> {
    let (noise, mut table) = (Messages::noise(64 << 20), Table::new("100 Mbit/s"));
    let contestants = contestants::beside_tunnels(&["direct", "ssh"], args)?;
    for contestant in &contestants {
        let (rig, bytes) = (Rig::new(&contestant.speaking("raw"), FAST_LINK)?, &noise.list[0]);
        let [client, server] = rig.connect(b"\n")?;
        let millis = millis(|| client.send_to(&server, bytes))?;
        table.add("Mbit/s", contestant.name, &noise.name, bytes.len() as f64 * 8e-3 / millis);
    }
    table.print(&contestants.iter().map(|ours| (ours.name, "direct")).collect::<Vec<_>>());
    Ok(())
}

pub fn thin(inputs: &[Messages], args: &Args) -> Result<()> {
    let (contestants, mut table) =
        (contestants::beside_tunnels(&["ssh", "pair"], args)?, Table::new("1 Mbit/s"));
    for input in inputs {
        let (bytes, count) = (input.list.concat(), input.list.len() as f64);
        let times = together(&contestants, |contestant| {
            let rig = Rig::new(contestant, LinkProfile::with_rate(1000))?;
            let [client, server] = rig.connect(b"\n")?;
            millis(|| client.send_to(&server, &bytes))
        })?;
        for (contestant, millis) in contestants.iter().zip(times) {
            table.add("messages a second", contestant.name, &input.name, count * 1e3 / millis);
        }
    }
    table.print(&contestants::comparisons(&contestants));
    Ok(())
}

/// It takes minutes and no CPU, so the caller prints it after whatever else it runs meanwhile.
pub fn silence(input: &Messages, args: &Args) -> Result<Table> {
    let (contestants, mut table) = (contestants::beside_tunnels(&[], args)?, Table::new("silence"));
    let bills = together(&contestants, |contestant| {
        let rig = Rig::new(contestant, FAST_LINK)?;
        let streams =
            input.list.iter().take(200).map(|first| rig.connect(first)).collect::<Result<Vec<_>>>()?;
        // So that the first heartbeat falls inside the window.
        sleep(Duration::from_secs(5));
        let (carried, ()) = rig.network.bill(|| {
            sleep(Duration::from_secs(60 * SILENT_MINUTES));
            Ok(())
        })?;
        streams.iter().try_for_each(|ends| ends[0].send(b"\n"))?;
        streams.iter().try_for_each(|ends| ends[1].expect(b"\n")).map(|()| carried.bytes)
    })?;
    for (contestant, bytes) in contestants.iter().zip(bills) {
        table.add("IP bytes a minute", contestant.name, "200 streams", bytes / SILENT_MINUTES as f64);
    }
    Ok(table)
}
