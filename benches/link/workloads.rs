//! Burst, ping and fan. The measure is the proxies' own CPU time, since the load shares the cores.

use std::io::Write;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::contestants::{self, Pair};
use crate::messages::Messages;
use crate::peers::{Client, echo_broker};
use crate::process::{Process, cpu_of, link_bytes};
use crate::table::Table;
use crate::{Args, Workload};

const BURSTS_PER_ROUND: usize = 5;
const PINGS_PER_ROUND: usize = 2000;

const FAN_TURNS: usize = 10;

pub const THROUGHPUT: &str = "MB per CPU second";
const RATIO: &str = "compression ratio";

type Figures = Vec<(&'static str, f64)>;

pub fn compare(workload: Workload, inputs: &[Messages], args: &Args) -> Result<()> {
    let (mut contestants, broker) =
        (contestants::chosen(&["bare", "plain", "deflate"], args)?, echo_broker()?);
    // A tunnel's history would find that each connection repeats the one before.
    contestants.retain(|contestant| {
        contestant.has_proxies() && (workload == Workload::Ping || !contestant.is_tunnel())
    });
    let name = clap::ValueEnum::to_possible_value(&workload)
        .map(|value| value.get_name().to_owned())
        .unwrap_or_default();
    let mut table = Table::new(&name);
    for input in inputs {
        for _ in 0..if workload == Workload::Idle { 1 } else { args.rounds } {
            for contestant in &contestants {
                let messages: Vec<_> = input.list.iter().map(|line| contestant.envelope(line)).collect();
                let pair = contestant.start(broker)?;
                let figures = match workload {
                    Workload::Ping => ping(&pair, &messages[..messages.len().min(PINGS_PER_ROUND)]),
                    Workload::Fan | Workload::Idle => fan(&pair, &messages, args, workload == Workload::Idle),
                    _ => burst(&pair, &messages.concat()),
                };
                for (measure, value) in figures? {
                    table.add(measure, contestant.name, &input.name, value);
                }
            }
        }
    }
    table.print(&contestants::comparisons(&contestants));
    Ok(())
}

/// Each byte crosses the link twice, and both crossings count. So does the handshake.
fn burst(pair: &Pair, bytes: &[u8]) -> Result<Figures> {
    let mut figures = Vec::new();
    for index in 0..=BURSTS_PER_ROUND {
        let before = link_bytes(pair.link)?;
        let (cpu, client) = cpu_of(&pair.processes, || {
            let client = Client::connect(pair.entry)?;
            client.burst(bytes).map(|()| client)
        })?;
        let (plain, carried) = (2.0 * bytes.len() as f64, link_bytes(pair.link)? - before);
        // The first one pays for the process's start.
        if index > 0 {
            figures.extend([(THROUGHPUT, plain / 1e6 / cpu), (RATIO, plain / carried)]);
        }
        client.close()?;
    }
    Ok(figures)
}

fn ping(pair: &Pair, messages: &[Vec<u8>]) -> Result<Figures> {
    let client = Client::connect(pair.entry)?;
    client.ping(&messages[0])?;
    let (messages, before) = (&messages[1..], link_bytes(pair.link)?);
    let (cpu, elapsed) = cpu_of(&pair.processes, || {
        let start = Instant::now();
        messages.iter().try_for_each(|message| client.ping(message)).map(|()| start.elapsed())
    })?;
    let (count, plain) = (messages.len() as f64, 2.0 * messages.iter().map(Vec::len).sum::<usize>() as f64);
    Ok(vec![
        ("CPU µs per round trip", cpu * 1e6 / count),
        ("round trip µs", elapsed.as_secs_f64() * 1e6 / count),
        (RATIO, plain / (link_bytes(pair.link)? - before)),
    ])
}

fn fan(pair: &Pair, messages: &[Vec<u8>], args: &Args, then_idle: bool) -> Result<Figures> {
    let connections = args.connections;
    let resident =
        || pair.processes.iter().map(Process::resident_kib).sum::<f64>() / 2.0 / connections as f64;
    Client::connect(pair.entry)?.ping(&messages[0])?;
    let before = resident();
    // Each connection has a stretch of the file to itself, so that none repeats a message.
    let mut clients = Vec::new();
    for index in 0..connections {
        let (mut stretch, mut warm) =
            (messages.iter().cycle().skip(index * 7919 % messages.len()), Vec::new());
        while warm.len() < args.warm {
            warm.extend(stretch.next().into_iter().flatten());
        }
        let client = Client::connect(pair.entry)?;
        client.burst(&warm)?;
        clients.push((client, stretch));
    }
    let (cpu, ()) = cpu_of(&pair.processes, || {
        for _ in 0..FAN_TURNS {
            let turn: Vec<_> = clients
                .iter_mut()
                .filter_map(|(client, stretch)| Some((&*client, stretch.next()?)))
                .collect();
            turn.iter().try_for_each(|(client, message)| (&client.0).write_all(message))?;
            turn.iter().try_for_each(|(client, message)| client.expect(message))?;
        }
        Ok(())
    })?;
    let mut figures = vec![
        ("CPU µs per round trip", cpu * 1e6 / (FAN_TURNS * connections) as f64),
        ("KiB per busy connection", resident() - before),
    ];
    if then_idle {
        sleep(Duration::from_secs(15));
        figures.push(("KiB per idle connection", resident() - before));
    }
    Ok(figures)
}
