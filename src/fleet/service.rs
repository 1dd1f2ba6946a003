//! Adding, removing and listing the services of a hub.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::UsageError;
use super::broker::{BrokerOptions, ServiceSpec, get_cluster_name, resolve_services};
use super::editor::{ConfigEditor, Outcome, find_hub_tunnel};
use crate::address::Address;
use crate::config::{Config, Port};

/// `tunnel` picks one of several that listen. Returns the services, with a cluster's brokers in place of it.
pub fn add_services(
    path: &Path,
    tunnel: Option<&str>,
    services: Vec<ServiceSpec>,
    options: &BrokerOptions,
) -> Result<(Vec<ServiceSpec>, Outcome)> {
    let mut editor = ConfigEditor::open(path)?;
    let (tunnel, services) = (find_hub_tunnel(&editor.config, tunnel)?, resolve_services(services, options)?);
    tunnel.listen().iter().try_for_each(|listen| check_services(&services, &(*listen).into()))?;
    for service in &services {
        if editor.config.ports.iter().any(|port| port.name.eq_ignore_ascii_case(&service.name)) {
            bail!(
                "{path:?} has a port named {0} already: choose another name, or first run: zipwire service remove {0}",
                service.name
            );
        }
        editor.append_port(&service.to_toml(
            &tunnel.name,
            options,
            path.parent().unwrap_or(Path::new("")),
        )?)?;
    }
    Ok((services, editor.commit()?))
}

/// Returns the names of the ports that it removed.
pub fn remove_service(path: &Path, name: &str) -> Result<(Vec<String>, Outcome)> {
    let mut editor = ConfigEditor::open(path)?;
    let services = list_services(&editor.config)?;
    let names = Vec::from_iter(find_ports(&services, name).map(|port| port.name.clone()));
    let known = Vec::from_iter(services.iter().map(|port| &port.name));
    ensure!(!names.is_empty(), "no service is named {name:?}: this hub offers {known:?}");
    names.iter().for_each(|name| editor.remove_port(name));
    Ok((names, editor.commit()?))
}

/// The ports that are offered through a tunnel, and those for sites' own brokers.
pub fn list_services(config: &Config) -> Result<Vec<Arc<Port>>> {
    find_hub_tunnel(config, None)?;
    Ok(config.ports.iter().filter(|port| port.get_service_name().is_some()).cloned().collect())
}

/// The port of that name, and the brokers of a cluster of that name.
pub fn find_ports<'a>(ports: &'a [Arc<Port>], name: &'a str) -> impl Iterator<Item = &'a Arc<Port>> {
    ports.iter().filter(move |port| {
        let cluster =
            get_cluster_name(&port.name).filter(|_| port.framing.protocol.get_discovery().is_some());
        [Some(&*port.name), cluster].into_iter().flatten().any(|own| own.eq_ignore_ascii_case(name))
    })
}

/// Refuses a name that is given twice, and a broker that would be the hub itself.
pub(super) fn check_services(services: &[ServiceSpec], hub: &Address) -> Result<(), UsageError> {
    for (index, ServiceSpec { name, address, .. }) in services.iter().enumerate() {
        if services[..index].iter().any(|earlier| earlier.name == *name) {
            return Err(UsageError(format!("two services are named {name}: give each a name of its own")));
        }
        if address.port == hub.port && (address.host == hub.host || address.is_loopback()) {
            return Err(UsageError(format!(
                "{name}'s broker has port {}: give the hub another, such as 7443",
                hub.port
            )));
        }
    }
    Ok(())
}
