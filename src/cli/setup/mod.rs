//! The commands that set up a hub and run its fleet. The logic is in [`crate::fleet`].

mod broker;
pub mod capture;
pub mod hub;
pub mod invite;
pub mod revoke;
pub mod service;
pub mod site;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

const DEFAULT_CONFIG: &str = "config.toml";

#[derive(clap::Args)]
pub struct ConfigOption {
    /// The hub's config file
    #[arg(short = 'c', long = "config", value_name = "FILE", default_value = DEFAULT_CONFIG, global = true)]
    pub path: PathBuf,
}

/// What another command needs to name the same config.
fn format_config_option(path: &Path) -> String {
    if path == Path::new(DEFAULT_CONFIG) { String::new() } else { format!(" -c {path:?}") }
}

/// The first row is the header. Control characters are escaped.
fn print_table<const N: usize>(rows: impl Iterator<Item = [String; N]>) -> io::Result<()> {
    let escape =
        |cell: String| if cell.contains(char::is_control) { cell.escape_debug().to_string() } else { cell };
    let rows = Vec::from_iter(rows.map(|row| row.map(escape)));
    let widths: [usize; N] =
        std::array::from_fn(|index| rows.iter().map(|row| row[index].chars().count()).max().unwrap_or(0));
    let mut output = io::stdout().lock();
    rows.iter().try_for_each(|row| {
        let line = String::from_iter(row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")));
        writeln!(output, "{}", line.trim_end())
    })
}
