"""`zipwire compress` and `decompress` against each format's own tool, and C zlib on a link."""

import socket
import struct
import subprocess
import zlib

import blosc
import pytest

from support.data import messages, noise, ticks
from support.formats import FORMATS
from support.ports import LOOPBACK
from support.process import run
from support.wait import TIMEOUT
from support.zipwire import BINARY

TEXT = ticks(300_000)
# Several blocks of most formats, some of which must be stored as they are.
MIXED = TEXT + noise(150_001) + bytes(100_000)
TOP_LEVELS = {"zstd": 19, "lz4": 12, "snappy": 1}
EXTENSIONS = {
    "gz": "gzip",
    "zst": "zstd",
    "lz4": "lz4",
    "sz": "snappy",
    "bz2": "bzip2",
    "zz": "zlib",
    "blosc": "blosc",
    "deflate": "zlib",  # as in Hadoop
}


def codecs(*, but=()):
    return pytest.mark.parametrize("codec", [codec for codec in FORMATS if codec not in but])


def compress(codec, data, *options):
    return run(BINARY, "compress", "--codec", codec, *options, stdin=data)


def decompress(codec, stream):
    return run(BINARY, "decompress", "--codec", codec, stdin=stream)


def refuse(codec, stream):
    """The cause, and the output before it, for a stream that `decompress` must fail on."""
    command = [BINARY, "decompress", "--codec", codec]
    result = subprocess.run(command, input=stream, capture_output=True, timeout=TIMEOUT)
    assert result.returncode == 1
    assert f"as {codec}: " in result.stderr.decode()
    return result.stderr.decode(), result.stdout


@codecs()
@pytest.mark.parametrize("data", [b"", b"x", MIXED], ids=["empty", "one byte", "mixed"])
def test_each_reads_the_other(codec, data):
    assert FORMATS[codec].read(compress(codec, data)) == data
    assert decompress(codec, FORMATS[codec].write(data)) == data


@codecs()
def test_the_tool_reads_our_lowest_and_highest_level(codec):
    for level in {1, TOP_LEVELS.get(codec, 9)}:
        stream = compress(codec, TEXT, "--level", str(level))
        assert FORMATS[codec].read(stream) == TEXT
        assert len(stream) < len(TEXT)


@pytest.mark.parametrize(
    ("codec", "writer"), [(codec, writer) for codec in FORMATS for writer in FORMATS[codec].writers]
)
def test_we_read_the_tools_options(codec, writer):
    assert decompress(codec, FORMATS[codec].writers[writer](MIXED)) == MIXED


@codecs(but=["deflate"])
def test_we_read_concatenated_streams(codec):
    parts = [TEXT, b"", b"x", TEXT]
    assert decompress(codec, b"".join(map(FORMATS[codec].write, parts))) == b"".join(parts)


# pigz stops after one zlib stream.
@codecs(but=["deflate", "zlib"])
def test_the_tool_reads_our_concatenated_streams(codec):
    parts = [TEXT, b"", b"x", TEXT]
    assert FORMATS[codec].read(b"".join(compress(codec, part) for part in parts)) == b"".join(parts)


def test_nothing_may_follow_raw_deflate():
    _, output = refuse("deflate", FORMATS["deflate"].write(TEXT) * 2)
    assert output == TEXT


def test_blosc_shuffles_by_typesize():
    array = struct.pack("<50000i", *range(50_000))
    stream = compress("blosc", array, "--typesize", "4")
    assert FORMATS["blosc"].read(stream) == array
    assert len(stream) < len(blosc.compress(array, shuffle=blosc.NOSHUFFLE)) / 4


@pytest.mark.parametrize(("extension", "codec"), EXTENSIONS.items())
def test_the_extension_chooses_the_codec(tmp_path, extension, codec):
    ours, theirs = tmp_path / f"ours.{extension}", tmp_path / f"theirs.{extension}"
    run(BINARY, "compress", "-o", ours, stdin=TEXT)
    assert FORMATS[codec].read(ours.read_bytes()) == TEXT
    theirs.write_bytes(FORMATS[codec].write(TEXT))
    assert run(BINARY, "decompress", theirs) == TEXT


def test_the_flag_overrides_the_extension(tmp_path):
    path = tmp_path / "raw.deflate"
    run(BINARY, "compress", "--codec", "deflate", "-o", path, stdin=TEXT)
    assert FORMATS["deflate"].read(path.read_bytes()) == TEXT


@codecs()
def test_truncated_input_fails_after_a_true_prefix(codec):
    stream = FORMATS[codec].write(TEXT)
    for length in [1, len(stream) // 2, len(stream) - 4, len(stream) - 1]:
        cause, output = refuse(codec, stream[:length])
        assert "truncated" in cause
        assert TEXT.startswith(output)


@codecs()
def test_a_damaged_start_fails(codec):
    _, output = refuse(codec, b"\xff" * 4 + FORMATS[codec].write(TEXT)[4:])
    assert output == b""


# These two have no checksum.
@codecs(but=["deflate", "blosc"])
def test_one_flipped_bit_fails(codec):
    stream = bytearray(FORMATS[codec].write(MIXED))
    # This lands in the noise, where only a checksum can tell.
    stream[len(stream) // 2] ^= 1
    refuse(codec, stream)


@pytest.mark.parametrize("history", ["shared", "message"])
def test_zlib_reads_a_live_link_at_each_flush(zipwire, echo_broker, history):
    proxy = zipwire.proxy(echo_broker.port, f'protocol = "raw"\nhistory = "{history}"')
    encoder = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    decoder = zlib.decompressobj(-zlib.MAX_WBITS)
    with socket.create_connection((LOOPBACK, proxy.port), TIMEOUT) as link:
        for message in [b"x", *messages(20), noise(40_000), ticks(100_000), b"y"]:
            link.sendall(encoder.compress(message) + encoder.flush(zlib.Z_SYNC_FLUSH))
            echo = b""
            while len(echo) < len(message):
                received = link.recv(1 << 16)
                assert received
                echo += decoder.decompress(received)
            assert echo == message
        link.shutdown(socket.SHUT_WR)
        while received := link.recv(1 << 16):
            assert decoder.decompress(received) == b""
    assert decoder.eof
    assert decoder.unused_data == b""


def test_zstd_long_needs_the_flag_that_the_error_names():
    stream = run("zstd", "--long=31", stdin=TEXT)
    cause, _ = refuse("zstd", stream)
    assert "--long=31" in cause
    assert run(BINARY, "decompress", "--codec", "zstd", "--long=31", stdin=stream) == TEXT
