//! Editing a hub's config in place, with its other keys and comments kept, and having the running hub apply it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use toml_edit::{ArrayOfTables, DocumentMut, Item, Table};

use super::control::{self, NoAnswer, Request};
use crate::config::{Config, Tunnel};
use crate::output::{self, NewFile, PUBLIC};

pub(super) struct ConfigEditor {
    /// As it was before any edit.
    pub(super) config: Config,
    path: PathBuf,
    original: Vec<u8>,
    document: DocumentMut,
    /// Of the directory, since the file is replaced. Two commands at once would each drop the other's edit.
    _lock: File,
}

/// What became of an edit that was saved.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Applied,
    NotRunning,
}

impl Outcome {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Applied => "The running hub has applied it.",
            Self::NotRunning => {
                "No running hub answered, so it takes effect at the hub's next start or reload."
            }
        }
    }
}

impl ConfigEditor {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let lock_directory = || {
            let directory = File::open(fs::canonicalize(path)?.with_file_name(""))?;
            directory.lock()?;
            fs::read(path).map(|bytes| (directory, bytes))
        };
        let (_lock, original) = lock_directory().with_context(|| describe_missing_hub(path))?;
        let config = Config::load(path)?;
        let document = config.source.0.parse().with_context(|| format!("cannot edit {path:?}"))?;
        Ok(Self { config, path: path.into(), original, document, _lock })
    }

    /// `text` is one `[[port]]` table.
    pub(super) fn append_port(&mut self, text: &str) -> Result<()> {
        self.get_tables("port");
        let key = find_key(&self.document, "port");
        let table = text.replacen("[[port]]", &format!("[[{key}]]"), 1);
        self.document = format!("{}\n{table}", self.document.to_string().trim_end()).parse()?;
        Ok(())
    }

    /// The comments above it stay, since they may be about more than this port.
    pub(super) fn remove_port(&mut self, name: &str) {
        let Some(ports) = self.get_tables("port") else { return };
        let Some(index) = ports.iter().position(|port| has_name(port, name)) else { return };
        let removed = ports.remove(index);
        let comments = get_prefix(&removed).trim_end();
        if comments.is_empty() {
            return;
        }
        match ports.get_mut(index) {
            Some(next) => {
                let prefix = format!("{comments}\n{}", get_prefix(next));
                next.decor_mut().set_prefix(prefix);
            }
            None => {
                let trailing =
                    format!("{comments}\n{}", self.document.trailing().as_str().unwrap_or_default());
                self.document.set_trailing(trailing);
            }
        }
    }

    /// Puts `text` at the front of the list in `key`, and keeps at most `max_len` items.
    pub(super) fn prepend_to_tunnel_list(
        &mut self,
        tunnel: &str,
        key: &str,
        text: &str,
        max_len: usize,
    ) -> Result<()> {
        let table = self
            .get_tables("tunnel")
            .and_then(|tunnels| tunnels.iter_mut().find(|table| has_name(table, tunnel)));
        let table = table.with_context(|| format!("cannot find the tunnel {tunnel:?} to edit"))?;
        let key = find_key(table, key);
        let earlier = match table.get(&key) {
            Some(Item::Value(toml_edit::Value::Array(items))) => {
                Vec::from_iter(items.iter().filter_map(|item| item.as_str()))
            }
            item => Vec::from_iter(item.and_then(Item::as_str)),
        };
        let items = [text].into_iter().chain(earlier.into_iter().filter(|item| *item != text)).take(max_len);
        let mut list = toml_edit::Value::from_iter(items);
        if let Some(old) = table.get(&key).and_then(Item::as_value) {
            list.decor_mut().clone_from(old.decor());
        }
        table[&key] = list.into();
        Ok(())
    }

    /// Saves it, if it is valid. If the running hub refuses it, the file is put back.
    pub(super) fn commit(self) -> Result<Outcome> {
        let mut text = self.document.to_string();
        if self.config.source.0.contains("\r\n") {
            text = text.replace("\r\n", "\n").replace('\n', "\r\n");
        }
        Config::parse(&text, &self.path).context("the config would not be valid, so it is unchanged")?;
        let save = |bytes: Vec<u8>| output::write_together(&[NewFile::new(&self.path, bytes, PUBLIC)], true);
        save(text.into())?;
        match control::call(&self.config.state_directory, &Request::Reload) {
            Ok(Some(_)) => Ok(Outcome::Applied),
            Ok(None) => Ok(Outcome::NotRunning),
            Err(error) if error.is::<NoAnswer>() => Ok(Outcome::NotRunning),
            Err(error) => {
                save(self.original)?;
                Err(error.context("the running hub did not take the change, so the config is as it was"))
            }
        }
    }

    /// The config may also have one `[key]` table, or a list of inline tables. Those become `[[key]]`.
    fn get_tables(&mut self, key: &str) -> Option<&mut ArrayOfTables> {
        let key = find_key(&self.document, key);
        let item = self.document.as_table_mut().get_mut(&key)?;
        *item = match std::mem::take(item).into_array_of_tables().map_err(Item::into_table) {
            Ok(tables) => tables.into(),
            Err(table) => ArrayOfTables::from_iter(table).into(),
        };
        item.as_array_of_tables_mut()
    }
}

/// The first tunnel that listens, or the one that is named.
pub(super) fn find_hub_tunnel(config: &Config, name: Option<&str>) -> Result<Arc<Tunnel>> {
    let mut tunnels = config.tunnels.iter().filter(|tunnel| tunnel.listen().is_some());
    match (tunnels.find(|tunnel| name.is_none_or(|name| tunnel.name.eq_ignore_ascii_case(name))), name) {
        (Some(tunnel), _) => Ok(tunnel.clone()),
        (None, Some(name)) => bail!("{:?} has no tunnel that listens and is named {name:?}", config.source.1),
        (None, None) => bail!(describe_missing_hub(&config.source.1)),
    }
}

pub(super) fn describe_missing_hub(path: &Path) -> String {
    format!(
        "{path:?} is not a hub's config, with a tunnel that listens\n  \
         help: name that file with -c, or make one with: zipwire hub ADDRESS SERVICE=BROKER"
    )
}

/// As the file spells it, since keys may be in any letter case.
fn find_key(table: &Table, key: &str) -> String {
    table.iter().map(|(name, _)| name).find(|name| name.eq_ignore_ascii_case(key)).unwrap_or(key).into()
}

fn has_name(table: &Table, name: &str) -> bool {
    table.get(&find_key(table, "name")).and_then(Item::as_str).is_some_and(|text| text.trim() == name.trim())
}

fn get_prefix(table: &Table) -> &str {
    table.decor().prefix().and_then(|prefix| prefix.as_str()).unwrap_or_default()
}
