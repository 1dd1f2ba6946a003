"""Private name resolution for one process."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path


def build_resolver_launcher(
    directory: Path, nameservers: Sequence[str], hosts: Mapping[str, Sequence[str]]
) -> list[str]:
    """A command prefix that mounts these settings over /etc's, in a private mount namespace."""
    files = {
        "resolv.conf": [f"nameserver {address}" for address in nameservers],
        "hosts": [f"{address} {name}" for name in hosts for address in hosts[name]],
        "nsswitch.conf": ["hosts: files dns"],
    }
    script = ""
    for name, lines in files.items():
        (directory / name).write_text("".join(f"{line}\n" for line in lines))
        script += f"mount --bind {shlex.quote(str(directory / name))} /etc/{name} && "
    # Without RESOLV_MULTI, glibc may return only a name's first address in the hosts file.
    script += 'RESOLV_MULTI=on exec "$@"'
    return ["unshare", "--mount", "--propagation", "private", "sh", "-c", script, "sh"]
