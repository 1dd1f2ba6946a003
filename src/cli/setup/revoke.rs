//! `zipwire revoke`

use std::io::{self, Write};

use anyhow::Result;

use super::ConfigOption;
use crate::fleet::invitation::{Revocation, revoke_site};
use crate::fleet::{Outcome, parse_name};

#[derive(clap::Args)]
pub struct Args {
    /// The name that the site was invited by
    #[arg(value_parser = parse_name)]
    name: String,

    #[command(flatten)]
    config: ConfigOption,
}

pub fn run(Args { name, config }: &Args) -> Result<()> {
    let Revocation { was_revoked, outcome } = revoke_site(&config.path, name)?;
    let result = if was_revoked { format!("{name} is revoked already.") } else { format!("Revoked {name}.") };
    let effect = match outcome {
        Outcome::Applied => "The running hub refuses every file issued for it so far.",
        Outcome::NotRunning => {
            "No running hub answered. One of 0.3.0 or later refuses it within seconds of getting the CRL."
        }
    };
    Ok(writeln!(io::stdout(), "{result} {effect}")?)
}
