//! Running zipwire with `shim.c` preloaded.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use super::{Folder, Outcome, Zipwire};

static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR"));
    // Renamed into place, since another test process may have the library loaded.
    let output = tempfile::NamedTempFile::new_in(directory).unwrap().into_temp_path();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/proxy/support/shim.c");
    let status = Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(&output).status().unwrap();
    assert!(status.success(), "cannot compile {source}");
    output.persist(directory.join("shim.so")).unwrap();
    directory.join("shim.so")
});

impl Folder {
    /// The command's wall clock follows [`Self::set_clock_offset`].
    pub fn build_shimmed_command(&self, arguments: &str) -> Command {
        let mut command = self.command(arguments);
        command.env("LD_PRELOAD", &*LIBRARY).env("SHIM_CLOCK_OFFSET_FILE", self.path("clock-offset"));
        command
    }

    pub fn build_old_kernel_command(&self, arguments: &str, tcp_info_length: usize) -> Command {
        let mut command = self.build_shimmed_command(arguments);
        command.env("SHIM_TCP_INFO_LENGTH", tcp_info_length.to_string());
        command
    }

    pub fn run_shimmed(&self, arguments: &str) -> Outcome {
        let output = self.build_shimmed_command(arguments).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        Outcome { code: output.status.code().unwrap(), stdout: output.stdout, stderr }
    }

    /// Also applies to processes that are running.
    pub fn set_clock_offset(&self, seconds: i64) {
        self.write_atomically("clock-offset", seconds.to_string());
    }

    pub fn write_atomically(&self, name: &str, contents: impl AsRef<[u8]>) {
        self.write("temporary", contents);
        fs::rename(self.path("temporary"), self.path(name)).unwrap();
    }
}

impl Zipwire {
    pub fn start_shimmed(directory: &Folder, config: &str) -> Self {
        directory.write("config.toml", config);
        Self::spawn(directory, directory.build_shimmed_command("run"))
    }

    pub fn get_status(&self) -> Value {
        serde_json::from_str(self.get("/status.json").split_once("\r\n\r\n").unwrap().1).unwrap()
    }
}
