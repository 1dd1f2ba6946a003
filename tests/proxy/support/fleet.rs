//! A hub and its sites, made by the commands.

use std::fs;
use std::net::{SocketAddr, TcpListener};

use rustix::process::Signal;
use serde_json::Value;

use super::{Broker, Folder, Zipwire, eventually};

pub const ANY_ADMIN: &str = "--admin 127.0.0.1:0";

/// Below the ephemeral range, so that no outgoing connection takes it first.
pub fn find_free_address(ip: &str) -> SocketAddr {
    let bind = || TcpListener::bind(format!("{ip}:{}", fastrand::u16(10_000..20_000))).ok();
    eventually("a free port", bind).local_addr().unwrap()
}

/// A managed site takes the next port number, which must not be an ephemeral one either.
pub fn start_echo_broker() -> SocketAddr {
    Broker::bind(find_free_address("127.0.0.1")).echo()
}

impl Folder {
    pub fn read_text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    /// `zipwire site list`
    pub fn list_sites(&self, options: &str) -> Vec<Value> {
        serde_json::from_slice(&self.run(&format!("site list --format json {options}"), b"").succeeded())
            .unwrap()
    }

    pub fn get_site(&self, name: &str) -> Value {
        self.list_sites("").into_iter().find(|site| site["name"] == name).unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for_site(&self, name: &str, key: &str, expected: impl Into<Value>) {
        let expected = expected.into();
        eventually(&format!("{name} to have {key}={expected}"), || {
            (self.get_site(name)[key] == expected).then_some(())
        });
    }

    /// Writes a hub's config, with `tunnel_keys` in its `[[tunnel]]`.
    pub fn create_hub(arguments: &str, tunnel_keys: &str) -> Self {
        let directory = Self::new();
        directory
            .run(&format!("hub {} {arguments} {ANY_ADMIN}", find_free_address("127.0.0.1")), b"")
            .succeeded();
        let config = directory.read_text("config.toml");
        directory
            .write("config.toml", config.replace("[tunnel.tls]", &format!("{tunnel_keys}\n[tunnel.tls]")));
        directory
    }

    /// A directory with the site's file as config.toml, and nothing else of the hub's.
    pub fn create_site(&self, name: &str, options: &str) -> Self {
        self.run(&format!("invite {name} {options} {ANY_ADMIN}"), b"").succeeded();
        let directory = Self::new();
        fs::rename(self.path(format!("{name}.toml")), directory.path("config.toml")).unwrap();
        directory
    }

    pub fn start(&self) -> Zipwire {
        Zipwire::spawn(self, self.command("run"))
    }
}

impl Zipwire {
    /// It offers an echo broker as `main`.
    pub fn start_hub(tunnel_keys: &str) -> Self {
        Folder::create_hub(&format!("main={}", start_echo_broker()), tunnel_keys).start()
    }

    /// Returns once the site has the hub's settings.
    pub fn start_site(&self, name: &str, options: &str) -> Self {
        let site = self.folder.create_site(name, options).start();
        site.logged(&[if options.contains("--static") { "tunnel up" } else { "applied the hub's settings" }]);
        site
    }

    /// Stops it in order, and returns its directory.
    pub fn stop(mut self) -> Folder {
        self.signal(Signal::TERM);
        assert_eq!(self.exit_code(), Some(0));
        self.folder.clone()
    }

    pub fn kill(self) -> Folder {
        self.folder.clone()
    }
}
