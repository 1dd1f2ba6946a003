//! The writers of the ports' profiles, across reloads.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::sleep;
use tracing::error;

use super::service::Service;
use crate::profile::Writer;

/// By port name, including those that have been stopped and may still be writing.
#[derive(Default)]
pub struct Profilers(HashMap<String, Writer>);

impl Profilers {
    /// A port's address tells its replicas apart.
    pub fn update(&mut self, services: &[Service], address_of: impl Fn(&Service) -> SocketAddr) {
        for (name, writer) in &mut self.0 {
            if !services
                .iter()
                .any(|Service { port, .. }| port.name == *name && port.profile == writer.settings)
            {
                writer.stop();
            }
        }
        for service @ Service { port, ledger, .. } in services {
            let is_running = self.0.get(&port.name).is_some_and(|writer| writer.settings.is_some());
            let Some(settings) = port.profile.as_ref().filter(|_| !is_running) else { continue };
            match Writer::start(
                settings,
                &port.name,
                address_of(service),
                ledger.recorder.clone(),
                self.0.remove(&port.name),
            ) {
                Ok(writer) => drop(self.0.insert(port.name.clone(), writer)),
                Err(error) => error!(port = port.name, %error, "cannot start profiling"),
            }
        }
    }

    pub async fn finish(&mut self) {
        self.0.values_mut().for_each(Writer::stop);
        while !self.0.values().all(Writer::has_finished) {
            sleep(Duration::from_millis(2)).await;
        }
    }
}
