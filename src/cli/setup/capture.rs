//! `zipwire capture`

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use tokio::select;

use super::{ConfigOption, format_config_option};
use crate::cli::signals::{StopSignals, runtime};
use crate::config::Config;
use crate::fleet::capture::Capture;
use crate::output::{Output, PRIVATE};

#[derive(clap::Args)]
pub struct Args {
    /// A service of the running hub, or a Kafka cluster
    service: String,

    /// The file to write. It holds whole messages, so only its owner may read it
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// How many messages to wait for. Ctrl-C ends the wait, and keeps those so far
    #[arg(long, value_name = "N", default_value_t = 5000, value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,

    /// Replace FILE if it exists
    #[arg(short, long)]
    force: bool,

    #[command(flatten)]
    config: ConfigOption,
}

pub fn run(args: &Args) -> Result<()> {
    let state_directory = Config::load(&args.config.path)?.state_directory;
    let (capture, result, mut output) = runtime()?.block_on(async {
        let mut stop = StopSignals::new()?;
        let output = Output::create(&args.output, PRIVATE, args.force)?;
        let mut capture = Capture::start(&state_directory, &args.service).await?;
        writeln!(io::stderr(), "Waiting for {} messages. Ctrl-C keeps those so far.", args.count)?;
        let result = select! {
            result = capture.receive_messages(args.count as usize) => result,
            () = stop.next() => Ok(()),
        };
        anyhow::Ok((capture, result, output))
    })?;
    let (count, path) = (capture.messages.len(), &args.output);
    if count > 0 {
        output.file.write_all(&capture.to_file_bytes())?;
        output.finish()?;
        let option = format_config_option(&args.config.path);
        writeln!(
            io::stderr(),
            "Wrote {count} messages to {path:?} (mode 0600). Next:\n  zipwire train {path:?} -o model.dict --deploy{option}"
        )?;
    }
    result?;
    ensure!(
        count > 0,
        "no message came, so nothing was written: capture needs traffic in a protocol that zipwire frames"
    );
    Ok(())
}
