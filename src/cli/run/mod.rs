//! `zipwire run`

mod control;
mod process;
mod takeover;

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::Result;

pub use self::process::Process;
use super::cert;
use super::signals::runtime;
use crate::address::Address;
use crate::config::Config;

#[derive(clap::Args)]
pub struct Args {
    /// The config file
    #[arg(short, long, value_name = "FILE", default_value = "config.toml", conflicts_with = "broker")]
    config: PathBuf,

    /// Serve ports 55003 and 55443 in front of this broker, with no config file
    #[arg(long, value_name = "HOST:PORT")]
    broker: Option<Address>,

    /// With --broker: the address to listen on
    #[arg(long, value_name = "IP", default_value = "127.0.0.1", requires = "broker")]
    listen: IpAddr,

    /// Take over from the zipwire that is running with this config, which then drains and exits
    #[arg(long)]
    take_over: bool,
}

pub fn run(args: Args) -> Result<()> {
    let take_over = args.take_over;
    let load = move || match &args.broker {
        Some(broker) => default_config(broker, args.listen),
        None => Ok(Config::load(&args.config)?),
    };
    let config = load()?;
    runtime()?.block_on(async { Process::start(config, take_over).await?.serve(load).await })
}

/// The same two ports as the shipped config.toml.
pub fn default_config(broker: &Address, listen: IpAddr) -> Result<Config> {
    cert::make_if_missing()?;
    let tls = "tls = { cert = \"certs/server.pem\", key = \"certs/server.key\" }\n";
    let ports = [("compressed", 55003, ""), ("compressed-tls", 55443, tls)].map(|(name, port, tls)| {
        let listen = SocketAddr::new(listen, port);
        format!(
            "[[port]]\nname = \"{name}\"\nlisten = \"{listen}\"\n{tls}broker = {{ address = \"{broker}\" }}\n"
        )
    });
    Ok(Config::parse(&ports.concat(), Path::new("(default ports)"))?)
}
