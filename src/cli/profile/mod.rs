//! `zipwire profile show`

mod json;
mod report;

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::profile::{EXTENSION, Field, Period, Summary};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Merge profile files or folders, from any replicas and periods, and print the result
    Show(Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// Profile files, or folders to search for them
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,

    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,

    /// Whose messages to show
    #[arg(long, default_value = "to_broker", ignore_case = true)]
    direction: Direction,

    /// Only the port with this name
    #[arg(long, value_name = "NAME")]
    port: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
enum Direction {
    #[value(alias = "to-broker")]
    ToBroker,
    #[value(alias = "to-client")]
    ToClient,
    Both,
}

#[derive(Default)]
struct Merged {
    summary: Summary,
    ports: BTreeSet<String>,
    /// One for each file, in order of time.
    spans: Vec<Span>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Span {
    start: u64,
    end: u64,
    messages: u64,
    bytes: u64,
}

pub fn run(Command::Show(args): &Command) -> Result<()> {
    let merged = merge(args)?;
    let mut out = BufWriter::new(io::stdout().lock());
    if args.json {
        writeln!(out, "{}", json::render(&merged))?;
    } else {
        report::print(&mut out, &merged, args.direction)?;
    }
    Ok(out.flush()?)
}

fn merge(args: &Args) -> Result<Merged> {
    let (mut merged, mut seen, mut paths) = (Merged::default(), HashSet::new(), Vec::new());
    args.paths
        .iter()
        .try_for_each(|path| find(path, &mut paths).with_context(|| format!("cannot read {path:?}")))?;
    for path in &paths {
        let bytes = match fs::read(path) {
            // A running zipwire has pruned it since the folder was listed.
            Err(error) if error.kind() == ErrorKind::NotFound && !args.paths.contains(path) => continue,
            result => result.with_context(|| format!("cannot read {path:?}"))?,
        };
        let period = Period::from_bytes(&bytes).with_context(|| format!("cannot use {path:?}"))?;
        if args.port.as_ref().is_none_or(|port| *port == period.port) && seen.insert(period.id) {
            let [mut summary, to_client] = period.directions;
            match args.direction {
                Direction::ToBroker => {}
                Direction::ToClient => summary = to_client,
                Direction::Both => summary.merge(to_client),
            }
            merged.spans.push(Span {
                start: period.start,
                end: period.end,
                messages: summary.sizes.messages(),
                bytes: summary.sizes.bytes,
            });
            merged.summary.merge(summary);
            merged.ports.insert(period.port);
        }
    }
    ensure!(
        !paths.is_empty(),
        "found no .{EXTENSION} files: one is written at the end of each period, and at shutdown"
    );
    ensure!(!merged.spans.is_empty(), "no file is from that port");
    merged.spans.sort();
    Ok(merged)
}

fn find(path: &Path, found: &mut Vec<PathBuf>) -> io::Result<()> {
    if !path.metadata()?.is_dir() {
        found.push(path.into());
        return Ok(());
    }
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            find(&entry.path(), found)?;
        } else if entry.path().extension().is_some_and(|extension| extension == EXTENSION) {
            found.push(entry.path());
        }
    }
    Ok(())
}

impl Merged {
    fn costliest_first(&self) -> Vec<(&String, &Field)> {
        let mut fields: Vec<_> = self.summary.fields.iter().collect();
        fields.sort_by_key(|(path, field)| (std::cmp::Reverse(field.bytes), *path));
        fields
    }
}

fn timestamp(millis: u64) -> String {
    // The last second of the year 9999, past which there is no such notation.
    let seconds = (millis / 1000).min(253_402_300_799);
    humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + std::time::Duration::from_secs(seconds))
        .to_string()
}
