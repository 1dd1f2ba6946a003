//! The delay of a small request while another connection has a backlog, on narrow and lossy links.

mod trial;

use std::sync::Barrier;
use std::time::Duration;

use anyhow::{Context, Result};

use self::trial::{Delay, Load, Measurements};
use crate::Args;
use crate::contestants::{self, Contestant};
use crate::messages::Messages;
use crate::network::LinkProfile;
use crate::peers::together;
use crate::rig::Rig;

struct Case {
    name: &'static str,
    link: LinkProfile,
    load: Load,
    rivals: &'static [&'static str],
}

const UPLOAD: Load = Load { duration: Duration::from_secs(16), is_bidirectional: false };
const NARROW_LINK: LinkProfile = LinkProfile::with_rate(128);

const fn upload_case(name: &'static str, link: LinkProfile) -> Case {
    Case { name, link, load: UPLOAD, rivals: &["direct"] }
}

const CASES: [Case; 5] = [
    // A full packet takes 375 ms, which exceeds the queue, so direct TCP varies widely between runs.
    upload_case("32 kbit/s", LinkProfile::with_rate(32)),
    upload_case("128 kbit/s", NARROW_LINK),
    upload_case("128 kbit/s, 400 ms queue", LinkProfile { queue: Duration::from_millis(400), ..NARROW_LINK }),
    upload_case("128 kbit/s, 1% loss", LinkProfile { loss: 0.01, ..NARROW_LINK }),
    Case {
        name: "2 Mbit/s, bulk both ways",
        link: LinkProfile::with_rate(2000),
        load: Load { duration: Duration::from_secs(6), is_bidirectional: true },
        rivals: &["direct", "ssh", "pair"],
    },
];

/// More than the fastest case carries and buffers, after compression.
const BACKLOG_LEN: usize = 48 << 20;

struct Row<'a> {
    case: &'a Case,
    backlog: &'a Messages,
    contestant: Contestant,
}

pub fn compare(args: &Args) -> Result<()> {
    let (noise, messages) = (Messages::noise(BACKLOG_LEN), Messages::generate_backlog(BACKLOG_LEN));
    let mut rows = Vec::new();
    for case in &CASES {
        for (backlog, protocol) in [(&noise, "raw"), (&messages, "lines")] {
            for contestant in contestants::beside_tunnels(case.rivals, args)? {
                rows.push(Row { case, backlog, contestant: contestant.speaking(protocol) });
            }
        }
    }
    // Compressing for 2 Mbit/s in both directions takes enough CPU to delay the other rows.
    let (cpu_bound, link_bound): (Vec<_>, Vec<_>) =
        rows.into_iter().partition(|row| row.case.load.is_bidirectional && row.backlog.name == messages.name);
    println!("\nDelays are in ms: median / 95th percentile / worst. `>` marks a lower bound.\n");
    println!(
        "| heartbeat | backlog | contestant | request, one way | round trip | first reply | bulk, kbit/s |"
    );
    println!("|---|---|---|--:|--:|--:|--:|");
    for group in [link_bound, cpu_bound] {
        for (row, measurements) in group.iter().zip(measure_concurrently(&group)?) {
            print_row(row, measurements);
        }
    }
    Ok(())
}

fn measure_concurrently(rows: &[Row]) -> Result<Vec<Measurements>> {
    let barrier = Barrier::new(rows.len());
    together(rows, |Row { case, backlog, contestant }| {
        let rig = Rig::new(contestant, case.link);
        // Starting processes takes CPU, so no row is measured until all have started.
        barrier.wait();
        rig.and_then(|rig| trial::measure(&rig, case.load, &backlog.list[0]))
            .with_context(|| format!("{}, {}, {}", case.name, backlog.name, contestant.name))
    })
}

fn print_row(Row { case, backlog, contestant }: &Row, measurements: Measurements) {
    let Measurements { one_way, round_trip, first_reply, bulk_kbit_per_second } = measurements;
    let delays = [one_way, round_trip, first_reply].map(format_percentiles).join(" | ");
    let throughput = Vec::from_iter(bulk_kbit_per_second.iter().map(|rate| format!("{rate:.0}"))).join(" + ");
    println!("| {} | {} | {} | {delays} | {throughput} |", case.name, backlog.name, contestant.name);
}

fn format_percentiles(mut delays: Vec<Delay>) -> String {
    delays.sort_by_key(|delay| delay.elapsed);
    let format_percentile = |percent: usize| {
        let rank = (delays.len() * percent).div_ceil(100);
        let is_lower_bound = delays[..rank].iter().any(|delay| delay.timed_out);
        format!("{}{}", if is_lower_bound { ">" } else { "" }, delays[rank - 1].elapsed.as_millis())
    };
    [50, 95, 100].map(format_percentile).join(" / ")
}
