//! A hub and managed sites, made and changed only by the commands.

pub mod cost;
pub mod model;
pub mod scale;

use std::fs;
use std::net::SocketAddr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::contestants::Folder;
use crate::network::Network;
use crate::process::{Process, get_tunnel_binary, run};

const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

const ANY_ADMIN: &str = "--admin 127.0.0.1:0";

struct Hub {
    directory: Folder,
    address: SocketAddr,
}

impl Hub {
    /// It has a quota that no workload reaches, so that its cost is included.
    fn create(address: SocketAddr, service: &str, broker: SocketAddr) -> Result<Self> {
        let hub = Self { directory: Folder::new()?, address };
        hub.run_command(&format!("hub {address} {service}={broker} {ANY_ADMIN}"))?;
        let path = hub.directory.0.path().join("config.toml");
        let config = fs::read_to_string(&path)?.replace("0.0.0.0", &address.ip().to_string());
        fs::write(&path, config.replace("[tunnel.tls]", "quota = '10GB'\n[tunnel.tls]"))?;
        Ok(hub)
    }

    fn run_command(&self, arguments: &str) -> Result<String> {
        run(&mut self.directory.command(get_tunnel_binary(), arguments))
    }

    fn start(&self) -> Result<Process> {
        Process::start(&mut self.directory.command(get_tunnel_binary(), "run"), self.address)
    }

    fn invite_site(&self, name: &str, options: &str) -> Result<()> {
        self.run_command(&format!("invite {name} {options} {ANY_ADMIN}")).map(drop)
    }

    fn start_site(&self, name: &str) -> Result<Process> {
        Process::spawn(&mut self.directory.command(get_tunnel_binary(), &format!("run -c {name}.toml")))
    }

    fn list_sites(&self) -> Result<Vec<Value>> {
        Ok(serde_json::from_str(&self.run_command("site list --format json")?)?)
    }

    /// With the defaults, so values are redacted. Returns once the site `name` has switched to it.
    fn deploy_model(&self, samples: &[Vec<u8>], name: &str) -> Result<()> {
        fs::write(self.directory.0.path().join("sample"), samples.concat())?;
        self.run_command("train sample -o model.dict --deploy --yes")?;
        self.wait_for_site(name, |site| site["terms"].as_str().is_some_and(|terms| terms.contains("trained")))
    }

    fn wait_for_site(&self, name: &str, condition: impl Fn(&Value) -> bool) -> Result<()> {
        wait_until(name, || Ok(self.list_sites()?.iter().any(|site| site["name"] == name && condition(site))))
    }
}

/// A running hub at the far end of `network`.
fn start_far_hub(network: &Network, service: &str, broker: SocketAddr) -> Result<(Hub, Process)> {
    let hub = Hub::create(network.far_address()?, service, broker)?;
    let process = network.at_far_end(|| hub.start())?;
    Ok((hub, process))
}

fn wait_until(subject: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !condition()? {
        ensure!(start.elapsed() < WAIT_TIMEOUT, "timed out waiting for {subject}");
        sleep(Duration::from_millis(20));
    }
    Ok(())
}
