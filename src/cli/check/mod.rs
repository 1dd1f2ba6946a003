//! `zipwire check`

mod connect;
mod report;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;

use super::signals;
use crate::config::{Config, Port, Tunnel};
use crate::fleet::Fleet;

#[derive(clap::Args)]
pub struct Args {
    /// The config file
    #[arg(short, long, value_name = "FILE", default_value = "config.toml")]
    config: PathBuf,

    /// Also dial its tunnels and brokers, and report each hop
    #[arg(long)]
    connect: bool,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (fleet, config) = Fleet::read(&Config::load(&args.config)?)?;
    warn_of_unknown_sites(&fleet, &config);
    let Config { ports, tunnels, .. } = config;
    for tunnel in &tunnels {
        tunnel.check_dates(&[]).with_context(|| format!("tunnel {:?}", tunnel.name))?;
    }
    for port in &ports {
        port.check_dates(&[]).with_context(|| format!("port {:?}", port.name))?;
    }
    let described = describe(&tunnels, &ports);
    if args.connect {
        let runtime = signals::runtime()?;
        let result = runtime.block_on(connect::run(&tunnels, &ports));
        // A DNS query that was given up may still be running.
        runtime.shutdown_background();
        result?;
    }
    Ok(described?)
}

pub fn warn_of_unknown_sites(fleet: &Fleet, config: &Config) {
    for name in fleet.list_unknown_names(config) {
        let _ = writeln!(
            io::stderr(),
            "warning: the config names the site {name:?}, which has not been invited or seen"
        );
    }
}

fn describe(tunnels: &[Arc<Tunnel>], ports: &[Arc<Port>]) -> io::Result<()> {
    for tunnel in tunnels {
        writeln!(io::stdout(), "{}: {tunnel}", tunnel.name.escape_debug())?;
        for overdue in tunnel.tls_dates().overdue() {
            writeln!(io::stderr(), "warning: tunnel {:?}: {overdue}", tunnel.name)?;
        }
    }
    for port in ports {
        writeln!(io::stdout(), "{}: {port}", port.name.escape_debug())?;
        for overdue in port.tls_dates().iter().flatten().flat_map(|dates| dates.overdue()) {
            writeln!(io::stderr(), "warning: port {:?}: {overdue}", port.name)?;
        }
    }
    Ok(())
}
