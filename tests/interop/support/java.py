"""Java programs and libraries, from the jars that java/pom.xml lists."""

import json
import socket
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from .ports import LOOPBACK, free_port, is_listening
from .process import Process
from .wait import TIMEOUT
from .zipwire import ROOT

_JARS = ROOT / "target/jars"
_HELPER = Path(__file__).parents[1] / "java/Helper.java"


def java_command(*arguments: str | Path) -> list[str | Path]:
    """A JVM that starts quickly and stays small."""
    assert _JARS.is_dir(), "first run: mvn -f tests/interop/java"
    options = ["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
    options += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Djava.net.preferIPv4Stack=true"]
    return ["java", *options, "-cp", _JARS / "*", *arguments]


class JavaError(Exception):
    def __init__(self, trace: str, code: int) -> None:
        super().__init__(trace)
        # Kafka's, or -1.
        self.code = code


class Java:
    """One JVM for every test, which runs the methods of java/Helper.java."""

    def __init__(self) -> None:
        self._port = free_port()

    def __enter__(self) -> Self:
        self._process = Process(*java_command(_HELPER, str(self._port)))
        self._process.wait_until(lambda: is_listening(self._port), "the Java helper")
        return self

    def __exit__(self, *_: object) -> None:
        self._process.__exit__()

    def call(self, method: str, **arguments: object) -> Any:
        with self.session() as call:
            return call(method, **arguments)

    @contextmanager
    def session(self) -> Iterator[Callable[..., Any]]:
        """For calls that share a producer. Bytes go both ways as base64."""
        # Longer than the helper's own timeout, which says more.
        connection = socket.create_connection((LOOPBACK, self._port), 2 * TIMEOUT)
        with connection, connection.makefile("rb") as answers:

            def call(method: str, **arguments: object) -> Any:
                line = json.dumps({"method": method, **arguments}, default=_base64)
                connection.sendall(f"{line}\n".encode())
                answer = json.loads(answers.readline())
                if "error" in answer:
                    raise JavaError(answer["error"], answer["code"])
                return answer["result"]

            yield call


def _base64(data: bytes) -> str:
    return b64encode(data).decode()
