"""Seeded payloads, and deflate by an implementation other than zipwire's."""

import random
import zlib
from functools import cache


def ticks(size: int) -> bytes:
    """Lines of JSON, which deflate shrinks to well under half."""
    block = _block()
    return (block * (size // len(block) + 1))[:size]


def messages(count: int, size: int = 2_000) -> list[bytes]:
    """Different runs of ticks, then an empty message and one with every byte value."""
    data = ticks(count * size)
    return [data[at : at + size] for at in range(0, len(data), size)] + [b"", bytes(range(256))]


def noise(size: int) -> bytes:
    """Bytes that nothing shrinks."""
    return random.Random(size).randbytes(size)


def broadcasts() -> list[bytes]:
    """Messages that nothing shrinks, from one that fits in a packet to one of many records."""
    return [noise(size) for size in (*range(1_000, 1_010), *range(20_000, 20_005), 120_000)]


def deflate(data: bytes) -> bytes:
    """Raw deflate that stops at a flush point."""
    encoder = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    return encoder.compress(data) + encoder.flush(zlib.Z_SYNC_FLUSH)


def inflate(stream: bytes | bytearray) -> bytes:
    """All that a raw deflate stream holds so far."""
    return zlib.decompressobj(-zlib.MAX_WBITS).decompress(bytes(stream))


@cache
def _block() -> bytes:
    rng = random.Random(0)
    return b"".join(
        b'{"seq":%d,"symbol":"%s","price":%.2f,"size":%d}\n'
        % (seq, rng.choice([b"ACME", b"BOLT", b"COG"]), rng.uniform(90, 110), rng.randrange(500))
        for seq in range(20_000)
    )
