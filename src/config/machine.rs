//! Defaults that depend on the machine: how much memory the process may use, and where it keeps state.

use std::fs;
use std::path::{Path, PathBuf};

/// systemd's `StateDirectory=`, which may be a list.
pub fn get_service_state_directory() -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("STATE_DIRECTORY")?).find(|path| path != Path::new(""))
}

/// Beside the config, and named after it. A command that is run by hand has no `$STATE_DIRECTORY`, so for
/// /etc/NAME/config.toml it takes the service's /var/lib/NAME if that exists.
pub fn find_state_directory(config_path: &Path) -> PathBuf {
    let beside = config_path.with_extension("state");
    let absolute = std::path::absolute(config_path).unwrap_or_default();
    let name = absolute
        .strip_prefix("/etc")
        .ok()
        .filter(|path| path.ends_with("config.toml"))
        .and_then(Path::parent);
    let of_service = name.filter(|name| *name != Path::new("")).map(|name| Path::new("/var/lib").join(name));
    of_service.filter(|directory| directory.is_dir()).unwrap_or(beside)
}

/// The machine's memory, or less if a cgroup limits it.
pub fn memory() -> usize {
    let system = rustix::system::sysinfo();
    let machine = (system.totalram as usize).saturating_mul(system.mem_unit as usize);
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_limit(&groups, Path::new("/sys/fs/cgroup")).map_or(machine, |limit| limit.min(machine))
}

/// The lowest limit on our group or one above it. A container may see its own group as the root.
fn cgroup_limit(groups: &str, mount: &Path) -> Option<usize> {
    let files = groups.lines().filter_map(|line| match line.split_once(':')?.1.split_once(":/")? {
        ("", group) => Some((mount.into(), group, "memory.max")),
        ("memory", group) => Some((mount.join("memory"), group, "memory.limit_in_bytes")),
        _ => None,
    });
    files
        .flat_map(|(root, group, file)| Path::new(group).ancestors().map(move |up| root.join(up).join(file)))
        .filter_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok())
        .min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_on_the_way_to_the_root_counts_in_either_version() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("a/b/memory.max", "max\n"),
            ("a/memory.max", "700\n"),
            ("memory/memory.limit_in_bytes", "900\n"),
        ] {
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, limit).unwrap();
        }
        let limit = |groups| cgroup_limit(groups, mount.path());
        assert_eq!(limit("0::/a/b\n"), Some(700));
        assert_eq!(limit("5:cpu:/a\n4:memory:/docker/id\n0::/\n"), Some(900));
        assert_eq!(limit("0::/other\n"), None);
    }
}
