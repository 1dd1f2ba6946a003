//! One zipwire under load: many connections, and more threads.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::contestants::{self, Folder};
use crate::messages::Messages;
use crate::peers::{Client, echo_broker, sink};
use crate::process::{Process, free_address};
use crate::table::Table;

pub const CROWD: usize = 8000;

pub fn latency(input: &Messages) -> Result<()> {
    let pair = contestants::select(&["deflate"])?[0].start(echo_broker()?)?;
    let all = input.list.concat();
    let crowd = (0..CROWD)
        .map(|_| Client::connect(pair.entry).and_then(|client| client.ping(&input.list[0]).map(|()| client)));
    let crowd = crowd.collect::<Result<Vec<_>>>()?;
    let done = AtomicBool::new(false);
    let mut times = thread::scope(|scope| {
        let flood = scope.spawn(|| {
            let (client, bytes, start) = (Client::connect(pair.entry)?, all.repeat(10), Instant::now());
            while !done.load(Relaxed) && start.elapsed() < Duration::from_secs(300) {
                client.burst(&bytes)?;
            }
            anyhow::Ok(())
        });
        let timed = crowd.iter().zip(input.list.iter().cycle()).map(|(client, message)| {
            let start = Instant::now();
            client.ping(message).map(|()| start.elapsed())
        });
        let times = timed.collect::<Result<Vec<_>>>();
        done.store(true, Relaxed);
        flood.join().expect("the flood does not panic").and(times)
    })?;
    times.sort();
    let [p50, p99, worst] = [CROWD / 2, CROWD * 99 / 100, CROWD - 1].map(|rank| times[rank]);
    println!(
        "\ncrowd: all {CROWD} connections answered beside a saturating one; round trip p50 {p50:.1?}, p99 {p99:.1?}, worst {worst:.1?}"
    );
    Ok(())
}

/// Level 9 into a broker that only reads, so that the load takes almost none of the cores.
pub fn threads(input: &Messages, rounds: usize) -> Result<()> {
    let (folder, sink, bytes) = (Folder::new()?, sink()?, input.list.concat().repeat(5));
    let mut table = Table::new("threads");
    for threads in [1, 2].repeat(rounds) {
        let listen = free_address();
        let broker = format!("broker = {{ address = '{sink}', compression = 'deflate', level = 9 }}");
        let config =
            format!("threads = {threads}\n[[port]]\nlisten = '{listen}'\ncompression = 'none'\n{broker}");
        let _zipwire = Process::start(&mut folder.zipwire("threads", &config)?, listen)?;
        let (clients, start) =
            ((0..4).map(|_| Client::connect(listen)).collect::<Result<Vec<_>>>()?, Instant::now());
        let (total, bytes) = ((clients.len() * bytes.len()) as f64, &bytes);
        thread::scope(|scope| {
            let send = |client: Client| {
                scope.spawn(move || {
                    (&client.0).write_all(bytes)?;
                    client.close()
                })
            };
            clients
                .into_iter()
                .map(send)
                .collect::<Vec<_>>()
                .into_iter()
                .try_for_each(|sender| sender.join().expect("no panic"))
        })?;
        table.add(
            "MB a second",
            &format!("{threads}"),
            &input.name,
            total / 1e6 / start.elapsed().as_secs_f64(),
        );
    }
    table.print(&[("2", "1")]);
    Ok(())
}
