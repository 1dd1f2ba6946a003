"""`zipwire decompress` against the files that Hadoop and snappy-java write."""

from base64 import b64decode

import pytest

from support.data import noise, ticks
from support.process import run
from support.zipwire import BINARY

# Several of Hadoop's 256 KiB blocks, some of which don't shrink.
MIXED = ticks(700_000) + noise(600_001) + bytes(300_000)
# Hadoop lays out one large write differently from many small ones.
WRITES = {
    "none": [],
    "one-byte": [b"x"],
    "one-large": [MIXED],
    "many-small": [MIXED[at : at + 5_000] for at in range(0, len(MIXED), 5_000)],
    "small-and-large": [b"first", MIXED, b"", MIXED, b"last"],
}
FILES = [
    *(("hadoop", extension) for extension in ["snappy", "lz4", "deflate", "gz", "bz2"]),
    ("snappy-java", "snappy"),
    ("snappy-java-hadoop", "snappy"),
    ("snappy-java-framed", "sz"),
]


def decompress(path):
    return run(BINARY, "decompress", path, "-o", "-")


@pytest.mark.parametrize(("layout", "extension"), FILES)
@pytest.mark.parametrize("writes", WRITES.values(), ids=WRITES)
def test_a_file_is_read_alone_and_joined_to_another(layout, extension, writes, java, tmp_path):
    path, data = tmp_path / f"part.{extension}", b"".join(writes)
    java.call("write_file", layout=layout, path=str(path), writes=writes)
    first = path.read_bytes()
    assert decompress(path) == data

    java.call("write_file", layout=layout, path=str(path), writes=[b"a", b"b"], flush=True)
    path.write_bytes(first + path.read_bytes())
    assert decompress(path) == data + b"ab"


def test_snappy_java_reads_our_framed_file(java, tmp_path):
    path = tmp_path / "part.sz"
    run(BINARY, "compress", "-o", path, stdin=MIXED)
    assert b64decode(java.call("read_framed", path=str(path))) == MIXED
