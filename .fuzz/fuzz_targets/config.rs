//! Any text is either a usable config or a mistake shown with its place and its remedy.

#![no_main]

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use libfuzzer_sys::{Corpus, fuzz_target};
use tempfile::TempDir;
use toml::de::{DeTable, DeValue};
use zipwire::config::Config;
use zipwire::protocol::Side;

static EMPTY: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());

fuzz_target!(
    init: {
        for variable in ["SSL_CERT_FILE", "SSL_CERT_DIR"] {
            // SAFETY: no other thread has started. This keeps the system's roots from being read.
            unsafe { std::env::set_var(variable, EMPTY.path()) };
        }
    },
    |text: &str| -> Corpus {
        if DeTable::parse(text).is_ok_and(|top| could_leave_folder(&DeValue::Table(top.into_inner()))) {
            return Corpus::Reject;
        }
        match Config::parse(text, &file()) {
            Ok(config) => check(&config),
            Err(error) => {
                let shown = error.to_string();
                assert!(shown.contains("fuzz.toml") && shown.contains("help: "), "{shown}");
            }
        }
        Corpus::Keep
    }
);

fn file() -> PathBuf {
    EMPTY.path().join("fuzz.toml")
}

/// Whether any text in `value`, if taken as a path, names something outside the config's folder.
fn could_leave_folder(value: &DeValue) -> bool {
    match value {
        DeValue::String(text) => Path::new(&**text)
            .components()
            .any(|part| matches!(part, Component::RootDir | Component::ParentDir)),
        DeValue::Array(items) => items.iter().any(|item| could_leave_folder(item.get_ref())),
        DeValue::Table(table) => table.values().any(|item| could_leave_folder(item.get_ref())),
        _ => false,
    }
}

fn check(config: &Config) {
    assert!(!config.ports.is_empty() || !config.tunnels.is_empty());
    let (mut names, mut listeners) = (HashSet::new(), HashSet::<_>::from_iter(config.admin));
    for port in &config.ports {
        assert!(
            names.insert(&port.name)
                && port.listen().is_none_or(|listen| listen.port() == 0 || listeners.insert(listen))
        );
        assert!(
            port.addresses().is_empty() == port.tunnel(Side::Broker).is_some()
                && port.framing.max_message > 0
        );
        assert!(!port.to_string().contains(char::is_control));
        for address in port.addresses() {
            assert!(port.listen().is_none() || address.literal() != port.listen());
            assert_eq!(address.to_string().parse().as_ref(), Ok(address));
        }
        for settings in [&port.client, &port.broker].into_iter().filter_map(|leg| leg.settings()) {
            assert!(settings.codec.levels().contains(&settings.level));
        }
    }
}
