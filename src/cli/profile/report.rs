//! The report for a terminal.

use std::collections::BTreeMap;
use std::io::{Result, Write};

use bytesize::ByteSize;

use super::{Direction, Merged, timestamp};
use crate::cli::bar::bar;
use crate::profile::{Counts, Kind, MAX_DEPTH, MAX_FIELDS, MAX_SAMPLE, Sizes};

const MAX_TIME_ROWS: u64 = 24;
const MAX_FIELD_ROWS: usize = 50;
const MAX_NAME: usize = 48;

/// Seconds. A row of the time table covers the shortest of these that keeps it within its rows.
const STEPS: [u64; 10] = [1, 5, 15, 60, 300, 900, 3600, 3 * 3600, 12 * 3600, 24 * 3600];

pub fn print(out: &mut impl Write, merged: &Merged, direction: Direction) -> Result<()> {
    let (sizes, counts) = (&merged.summary.sizes, &merged.summary.counts);
    let ports: Vec<_> = merged.ports.iter().map(|port| as_text(port)).collect();
    let direction = match direction {
        Direction::ToBroker => "towards the broker",
        Direction::ToClient => "towards the client",
        Direction::Both => "in both directions",
    };
    writeln!(
        out,
        "{}: {} {direction}, {}, in {}",
        ports.join(", "),
        counted(sizes.messages(), "message"),
        ByteSize(sizes.bytes),
        counted(merged.spans.len() as u64, "file")
    )?;
    writeln!(
        out,
        "{} sampled, with {} JSON payloads and {} others",
        counts.sampled, counts.json_payloads, counts.other_payloads
    )?;
    if [counts.sampled, counts.dropped, counts.past_size_cap] == [0; 3] && sizes.messages() > 0 {
        writeln!(out, "! Fields come from samples: wait for more traffic, or raise `profile.sample`")?;
    }
    print_caveats(out, counts)?;
    print_times(out, merged)?;
    print_sizes(out, sizes)?;
    print_fields(out, merged)
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn print_caveats(out: &mut impl Write, counts: &Counts) -> Result<()> {
    let caveats = [
        (counts.dropped, "samples were dropped, so that traffic would not wait".into()),
        (
            counts.past_size_cap,
            format!(
                "samples hit the size cap of {}, or a batch in them its own",
                ByteSize(MAX_SAMPLE as u64)
            ),
        ),
        (counts.unreadable, "samples had an envelope that could not be read".into()),
        (
            counts.past_field_cap,
            format!(
                "values hit the cap on fields ({MAX_FIELDS} in a file) or on a path's length, and are not shown"
            ),
        ),
        (counts.past_depth_cap, format!("values hit the depth cap of {MAX_DEPTH}, and are shown unopened")),
    ];
    caveats
        .iter()
        .filter(|(count, _)| *count > 0)
        .try_for_each(|(count, what)| writeln!(out, "! {count} {what}"))
}

fn print_times(out: &mut impl Write, merged: &Merged) -> Result<()> {
    let (Some(first), Some(last)) = (merged.spans.first(), merged.spans.last()) else { return Ok(()) };
    // A row must hold a whole number of periods, or steady traffic would seem to have peaks.
    let mut lengths: Vec<_> = merged.spans.iter().map(|span| span.end.saturating_sub(span.start)).collect();
    lengths.sort_unstable();
    let period = (lengths[lengths.len() / 2].saturating_add(500) / 1000).clamp(1, STEPS[9]);
    let least = ((last.start - first.start) / 1000).div_ceil(MAX_TIME_ROWS - 1).max(1);
    let round = STEPS.into_iter().find(|step| *step >= least && step % period == 0);
    let step = round.unwrap_or(least.next_multiple_of(period)) * 1000;
    let mut rows: BTreeMap<u64, (u64, u64)> =
        (first.start / step..=last.start / step).map(|row| (row, (0, 0))).collect();
    for span in &merged.spans {
        let (messages, bytes) = rows.entry(span.start / step).or_default();
        (*messages, *bytes) = (messages.saturating_add(span.messages), bytes.saturating_add(span.bytes));
    }
    let most = rows.values().map(|(_, bytes)| *bytes).max().unwrap_or(0);
    writeln!(out, "\n{:<22}{:>12}{:>12}", "time", "messages", "bytes")?;
    rows.iter().try_for_each(|(row, &(messages, bytes))| {
        let line = format!(
            "{:<22}{messages:>12}{:>12}  {}",
            timestamp(row * step),
            ByteSize(bytes),
            bar(bytes as f64, most as f64, 30)
        );
        writeln!(out, "{}", line.trim_end())
    })
}

fn print_sizes(out: &mut impl Write, sizes: &Sizes) -> Result<()> {
    let is_used = |count: &u64| *count > 0;
    let (Some(first), Some(last)) =
        (sizes.by_power.iter().position(is_used), sizes.by_power.iter().rposition(is_used))
    else {
        return Ok(());
    };
    let most = sizes.by_power.iter().copied().max().unwrap_or(0);
    writeln!(out, "\n{:<22}{:>12}{:>12}", "size", "messages", "share")?;
    (first..=last).try_for_each(|power| {
        let (range, count) = (
            format!("{} to {}", ByteSize(1 << power), ByteSize(2 << power)).replace(".0", ""),
            sizes.by_power[power],
        );
        let line = format!(
            "{range:<22}{count:>12}{:>11.1}%  {}",
            100.0 * count as f64 / sizes.messages() as f64,
            bar(count as f64, most as f64, 30)
        );
        writeln!(out, "{}", line.trim_end())
    })
}

fn print_fields(out: &mut impl Write, merged: &Merged) -> Result<()> {
    let (fields, counts) = (merged.costliest_first(), &merged.summary.counts);
    let Some((_, costliest)) = fields.first() else { return Ok(()) };
    let shown: Vec<_> =
        fields.iter().take(MAX_FIELD_ROWS).map(|(path, field)| (as_text(path), field)).collect();
    let width = shown.iter().map(|(path, _)| path.chars().count()).fold("field".len(), usize::max);
    let percent = |bytes: u64| 100.0 * bytes as f64 / counts.json_bytes as f64;
    let columns = |cells: [String; 9]| cells.map(|cell| format!("{cell:>10}")).concat();
    let headings = columns(
        ["count", "nulls", "distinct", "min", "mean", "stddev", "p50", "p99", "max"].map(String::from),
    );
    writeln!(out, "\n{:<width$}{:>11}{:>7}  {:12} {:<8}{headings}", "field", "bytes", "share", "", "type")?;
    for (path, field) in shown {
        let kind = match Kind::ALL[1..].iter().filter(|kind| field.of_kind(**kind) > 0).collect::<Vec<_>>()[..]
        {
            [] => "null",
            [only] => only.name(),
            _ => "mixed",
        };
        let [count, nulls, distinct] =
            [field.count(), field.nulls(), field.distinct()].map(|count| count.to_string());
        let [min, mean, deviation, p50, p99, max] = [
            field.min(),
            field.mean(),
            field.deviation(),
            field.quantile(0.5),
            field.quantile(0.99),
            field.max(),
        ]
        .map(number);
        let (cells, bar) = (
            columns([count, nulls, distinct, min, mean, deviation, p50, p99, max]),
            bar(field.bytes as f64, costliest.bytes as f64, 12),
        );
        writeln!(
            out,
            "{path:<width$}{:>11}{:>6.1}%  {bar} {kind:<8}{}",
            ByteSize(field.bytes),
            percent(field.bytes),
            cells.trim_end()
        )?;
        if let Some(frequent) = field.frequent().filter(|frequent| !frequent.is_empty()) {
            let values: Vec<_> = frequent
                .iter()
                .take(5)
                .map(|(value, count)| format!("{} ({count})", as_text(value)))
                .collect();
            writeln!(out, "    most frequent: {}", values.join(", "))?;
        }
    }
    if fields.len() > MAX_FIELD_ROWS {
        writeln!(out, "and {} more fields, which --json lists", fields.len() - MAX_FIELD_ROWS)?;
    }
    let rest = fields.iter().fold(counts.json_bytes, |rest, (_, field)| rest.saturating_sub(field.bytes));
    writeln!(
        out,
        "\nBytes are those of the sample, before compression. The other {:.1}% are {}brackets, spaces and the keys of parents.",
        percent(rest),
        if counts.past_field_cap > 0 { "the fields past the cap, " } else { "" }
    )
}

/// In nine characters at most.
fn number(number: Option<f64>) -> String {
    match number {
        None => String::new(),
        Some(0.0) => "0".into(),
        Some(number) if !(1e-3..1e8).contains(&number.abs()) => format!("{number:.2e}"),
        Some(number) => {
            let decimals = (5 - number.abs().log10().floor() as i32).clamp(0, 5) as usize;
            let rounded = format!("{number:.decimals$}");
            if decimals > 0 { rounded.trim_end_matches('0').trim_end_matches('.').into() } else { rounded }
        }
    }
}

/// Text from the traffic, made unable to control the terminal or to run over the table.
fn as_text(text: &str) -> String {
    let escaped = text.escape_debug().to_string();
    match escaped.char_indices().nth(MAX_NAME) {
        Some((at, _)) => format!("{}…", &escaped[..at]),
        None => escaped,
    }
}
