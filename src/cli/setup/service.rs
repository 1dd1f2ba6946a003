//! `zipwire service`

use std::io::{self, Write};

use anyhow::Result;

use super::broker::{BrokerArgs, print_services};
use super::{ConfigOption, print_table};
use crate::cli::check::warn_of_unknown_sites;
use crate::config::{Config, Entry, Port};
use crate::fleet::Fleet;
use crate::fleet::service::{add_services, list_services, remove_service};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    config: ConfigOption,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Offer a broker to sites. The running hub applies it, and managed sites open a port for it
    Add {
        #[command(flatten)]
        brokers: Box<BrokerArgs>,

        /// The tunnel that offers it [default: the first that listens]
        #[arg(long, value_name = "NAME")]
        tunnel: Option<String>,
    },
    /// Stop offering a service. Its open connections continue
    Remove {
        /// A service, or a Kafka cluster with all its brokers
        name: String,
    },
    /// Show what the config offers
    List,
}

pub fn run(Args { command, config }: &Args) -> Result<()> {
    let (mut out, path) = (io::stdout(), &config.path);
    match command {
        Command::Add { brokers, tunnel } => {
            let (services, options) = brokers.parse()?;
            let (services, outcome) = add_services(path, tunnel.as_deref(), services, &options)?;
            writeln!(out, "Added to {path:?}:")?;
            print_services(&services)?;
            writeln!(out, "{}", outcome.describe())?;
            if !options.peers.is_empty() {
                let (fleet, config) = Fleet::read(&Config::load(path)?)?;
                warn_of_unknown_sites(&fleet, &config);
            }
        }
        Command::Remove { name } => {
            let (names, outcome) = remove_service(path, name)?;
            writeln!(
                out,
                "Removed {} from {path:?}. {}",
                names.join(", ").escape_debug(),
                outcome.describe()
            )?;
        }
        Command::List => {
            let (header, services) =
                (["SERVICE", "PROTOCOL", "BROKER", "TLS", "SITES"], list_services(&Config::load(path)?)?);
            print_table(
                [header.map(String::from)].into_iter().chain(services.iter().map(|port| create_row(port))),
            )?;
        }
    }
    Ok(())
}

fn create_row(port: &Port) -> [String; 5] {
    let sites = match &port.entry {
        Entry::Tunnel { peers: Some(peers), .. } => peers.join(", "),
        Entry::Tunnel { .. } => "all".into(),
        Entry::Listen(address) => format!("none: it is a site's, at {address}"),
    };
    let tls = if port.broker_tls.is_some() { "yes" } else { "no" };
    [port.name.clone(), port.framing.protocol.name().into(), port.route.to_string(), tls.into(), sites]
}
