//! `zipwire train`

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;

use super::sample;
use super::setup::ConfigOption;
use crate::codec::Dictionary;
use crate::fleet::deploy::{self, Candidate};
use crate::output::{self, PRIVATE};

/// Far more than a dictionary gains from, and trained on in seconds.
const MAX_BYTES: usize = 32 << 20;

/// A message takes some 70 bytes beside its own, however short it is.
const MAX_MESSAGES: usize = 500_000;

#[derive(clap::Args)]
pub struct Args {
    /// Files of typical messages: one a line or a JSON array, compressed or not
    #[arg(value_name = "SAMPLE", required = true)]
    samples: Vec<PathBuf>,

    #[command(flatten)]
    format: sample::Format,

    /// The dictionary to write. It holds whole sample messages, so only its owner may read it
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// Write a plain zstd dictionary, for the zstd program and zipwire 0.1.0. It keeps no samples for `predict`
    #[arg(long)]
    zstd: bool,

    /// Replace FILE if it exists
    #[arg(short, long)]
    force: bool,

    /// Have the hub use it, and send it to every managed site. Those can read the messages in it
    #[arg(long, conflicts_with = "zstd")]
    deploy: bool,

    /// With --deploy: don't ask first
    #[arg(long, requires = "deploy")]
    yes: bool,

    /// With --deploy: keep the values that look like credentials or personal details
    #[arg(long, requires = "deploy")]
    no_redact: bool,

    /// With --deploy: the hub's tunnel [default: the first that listens]
    #[arg(long, value_name = "NAME", requires = "deploy")]
    tunnel: Option<String>,

    #[command(flatten)]
    config: ConfigOption,
}

pub fn run(args: &Args) -> Result<()> {
    let mut messages = Vec::new();
    for path in &args.samples {
        messages.extend(args.format.read(
            path,
            MAX_BYTES / args.samples.len(),
            MAX_MESSAGES.div_ceil(args.samples.len()),
        )?);
    }
    if args.deploy {
        return train_and_deploy(args, messages);
    }
    let count = messages.len();
    let trained = if args.zstd {
        Dictionary::train_zstd(&messages).map(|bytes| (bytes, "pieces of them".into()))
    } else {
        Dictionary::train(&messages).map(|(bytes, kept)| (bytes, format!("{kept} of them whole")))
    };
    let (dictionary, held) = trained.with_context(|| deploy::describe_too_few(count))?;
    output::write(&args.output, &dictionary, PRIVATE, args.force)?;
    writeln!(
        io::stderr(),
        "Trained {} bytes on {count} messages. The file holds {held}, so only you may read it (mode 0600).\n\
         Copy it as you would a key. At both ends, set `dictionary` on the tunnel, or these on the link's leg:\n\n\
         compression = \"zstd\"\ndictionary = {:?}",
        dictionary.len(),
        args.output
    )?;
    Ok(())
}

fn train_and_deploy(args: &Args, messages: Vec<Vec<u8>>) -> Result<()> {
    output::refuse_to_replace(&args.output, args.force)?;
    let (path, tunnel) = (&args.config.path, args.tunnel.as_deref());
    let candidate = deploy::train_candidate(path, tunnel, messages, !args.no_redact)?;
    print_candidate(&candidate, args.no_redact)?;
    if !args.yes {
        write!(io::stderr(), "Send it to every managed site? [y/N] ")?;
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default().trim().to_ascii_lowercase();
        ensure!(answer == "y" || answer == "yes", "nothing was written or deployed: answer y, or add --yes");
    }
    output::write(&args.output, &candidate.file_bytes, PRIVATE, args.force)?;
    let outcome = deploy::deploy_dictionary(path, tunnel, &candidate.file_bytes)?;
    Ok(writeln!(
        io::stderr(),
        "Wrote {:?}, and deployed it in {path:?}. {}",
        args.output,
        outcome.describe()
    )?)
}

fn print_candidate(candidate: &Candidate, is_unredacted: bool) -> io::Result<()> {
    let (mut out, &Candidate { sample_count, redacted_count, transfer_len, current_len, expected_len, .. }) =
        (io::stderr(), candidate);
    writeln!(
        out,
        "The dictionary holds {sample_count} whole messages, and every site that gets it can read them."
    )?;
    match is_unredacted {
        true => writeln!(out, "Nothing in them was replaced.")?,
        false => writeln!(
            out,
            "{redacted_count} values that looked like credentials or personal details were replaced. Others may remain."
        )?,
    }
    writeln!(out, "\nThe strings that remain most often:")?;
    for (text, count) in &candidate.frequent_strings {
        writeln!(out, "{count:>9}  {}", text[..text.floor_char_boundary(80)].escape_debug())?;
    }
    writeln!(out, "\nEach site downloads {} once.", ByteSize(transfer_len as u64).display().si())?;
    write!(
        out,
        "On the newest messages, with a model of the rest, a payload takes {expected_len:.1} bytes, against {current_len:.1} now. "
    )?;
    match current_len - expected_len {
        saving if saving > 0.0 => writeln!(
            out,
            "That saves {:.0}%, and repays the download after {:.0} messages.",
            100.0 * saving / current_len,
            transfer_len as f64 / saving
        ),
        _ => writeln!(out, "That saves nothing."),
    }
}
