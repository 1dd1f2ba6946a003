//! Profiling every message, and merging many files.

use std::fs;
use std::io::Write;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use zipwire::profile::{Period, Summary};
use zipwire::protocol::lines;

use crate::contestants::Folder;
use crate::messages::Messages;
use crate::peers::{Client, sink};
use crate::process::{Process, ZIPWIRE, cpu_of, free_address, run};
use crate::table::Table;

const FILES: usize = 2000;

pub fn compare(inputs: &[Messages]) -> Result<()> {
    let mut table = Table::new("profiles");
    for input in inputs {
        table.add("messages per CPU second", "sample = 1.0", &input.name, sampling_rate(input)?);
        table.add("seconds", "merging 2,000 files", &input.name, merging_time(input)?);
    }
    table.print(&[]);
    Ok(())
}

/// Of the whole process, relay included. Only messages that were examined count.
fn sampling_rate(input: &Messages) -> Result<f64> {
    let (folder, listen, bytes) = (Folder::new()?, free_address(), input.list.concat());
    let profile = "profile = { dir = 'profiles', sample = 1.0, every = '1s' }";
    let config = format!(
        "[[port]]\nlisten = '{listen}'\nprotocol = 'lines'\ncompression = 'none'\n{profile}\nbroker.address = '{}'",
        sink()?
    );
    let zipwire = [Process::start(&mut folder.zipwire("profile", &config)?, listen)?];
    let (cpu, ()) = cpu_of(&zipwire, || {
        let client = Client::connect(listen)?;
        (0..5).try_for_each(|_| (&client.0).write_all(&bytes))?;
        client.close().map(|()| sleep(Duration::from_secs(3)))
    })?;
    let merged: serde_json::Value =
        serde_json::from_str(&run(&mut folder.command(ZIPWIRE, "profile show --json profiles"))?)?;
    Ok(merged["sampled"].as_f64().context("no count of samples")? / cpu)
}

/// Each file holds the profile of the whole input.
fn merging_time(input: &Messages) -> Result<f64> {
    let (folder, mut summary) = (Folder::new()?, Summary::default());
    input.list.iter().for_each(|message| summary.add_message(lines::ENVELOPE, message, false));
    let mut period =
        Period { id: 0, port: "bench".into(), start: 0, end: 0, directions: [summary, Summary::default()] };
    for index in 0..FILES as u64 {
        (period.id, period.start, period.end) = (index, index * 300_000, (index + 1) * 300_000);
        fs::write(folder.0.path().join(format!("{index}.zwp")), period.to_bytes()?)?;
    }
    let start = Instant::now();
    run(&mut folder.command(ZIPWIRE, "profile show ."))?;
    Ok(start.elapsed().as_secs_f64())
}
