//! The arguments that `hub` and `service add` share.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::fleet::broker::{BrokerOptions, ServiceSpec};
use crate::fleet::{UsageError, parse_name};
use crate::protocol::{SaslLogin, SaslMechanism};

const PASSWORD_VARIABLE: &str = "ZIPWIRE_SASL_PASSWORD";

#[derive(clap::Args)]
pub struct BrokerArgs {
    /// What to offer, as in mqtt=127.0.0.1:1883 or mqtt=mqtts://mq.example.com. The schemes are mqtt, mqtts, amqp, amqps,
    /// nats, tls, redis, rediss and kafka. With none, a service named after a protocol, such as mqtt or mqtt-2, gets it
    #[arg(value_name = "SERVICE=BROKER", required = true)]
    services: Vec<String>,

    /// The CA that signed a TLS broker's certificate, in place of the system's. It turns TLS on for kafka://
    #[arg(long, value_name = "FILE")]
    broker_ca: Option<PathBuf>,

    /// A client certificate for a TLS broker
    #[arg(long, value_name = "FILE", requires = "broker_key")]
    broker_cert: Option<PathBuf>,

    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "broker_cert")]
    broker_key: Option<PathBuf>,

    /// Offer them only to these sites
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = parse_name)]
    peers: Vec<String>,

    /// The user that asks a Kafka cluster for its brokers, with the password in ZIPWIRE_SASL_PASSWORD. Neither is stored
    #[arg(long, value_name = "USER")]
    sasl_user: Option<String>,

    /// How that user logs in [default: PLAIN]
    #[arg(long, value_name = "MECHANISM", requires = "sasl_user", ignore_case = true, value_parser = create_mechanism_parser())]
    sasl_mechanism: Option<SaslMechanism>,
}

fn create_mechanism_parser() -> impl TypedValueParser<Value = SaslMechanism> {
    PossibleValuesParser::new(SaslMechanism::ALL.map(SaslMechanism::name)).try_map(|name| {
        SaslMechanism::ALL
            .into_iter()
            .find(|known| name.eq_ignore_ascii_case(known.name()))
            .ok_or("unknown mechanism")
    })
}

impl BrokerArgs {
    pub fn parse(&self) -> Result<(Vec<ServiceSpec>, BrokerOptions), UsageError> {
        let create_login = |user: &String| {
            let password = std::env::var(PASSWORD_VARIABLE);
            let password = password.map_err(|_| {
                UsageError(format!(
                    "--sasl-user needs the password in the environment variable {PASSWORD_VARIABLE}"
                ))
            })?;
            Ok(SaslLogin {
                mechanism: self.sasl_mechanism.unwrap_or(SaslMechanism::Plain),
                user: user.clone(),
                password,
            })
        };
        let files = [("ca", &self.broker_ca), ("cert", &self.broker_cert), ("key", &self.broker_key)];
        let options = BrokerOptions {
            tls_files: files.into_iter().filter_map(|(key, path)| Some((key, path.clone()?))).collect(),
            peers: self.peers.clone(),
            login: self.sasl_user.as_ref().map(create_login).transpose()?,
        };
        Ok((self.services.iter().map(|text| ServiceSpec::parse(text)).collect::<Result<_, _>>()?, options))
    }
}

pub fn print_services(services: &[ServiceSpec]) -> io::Result<()> {
    services.iter().try_for_each(|ServiceSpec { name, address, protocol, has_tls, .. }| {
        writeln!(
            io::stdout(),
            "  {name}: {address}, protocol {}{}",
            protocol.name(),
            if *has_tls { ", TLS" } else { "" }
        )
    })
}
