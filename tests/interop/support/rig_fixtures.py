"""The `rig` fixture, and the `background` marker for tests that mostly wait.

A marked test starts on its own thread when the run does, and pytest collects the result at the
test's turn. Its arguments may only be `rig` and its parameters.
"""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from .certs import Certs
from .rig import Rig

_RIG = pytest.StashKey[Rig]()
_RESULT = pytest.StashKey[Future[None]]()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "background: runs concurrently with the other tests")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    if _RESULT not in pyfuncitem.stash:
        return None
    pyfuncitem.stash[_RESULT].result()
    return True


@pytest.fixture
def rig(request: pytest.FixtureRequest, tmp_path: Path, certs: Certs) -> Iterator[Rig]:
    # A background test's rig is also closed here, so that its logs are shown with its failure.
    with closing(request.node.stash.get(_RIG, None) or Rig(tmp_path, certs)) as rig:
        yield rig


@pytest.fixture(scope="session", autouse=True)
def _start_background_tests(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[None]:
    tests = [test for test in request.session.items if test.get_closest_marker("background")]
    # After an interrupt, closing a rig fails its test. The second close ends anything that the
    # test started in the meantime.
    with ExitStack() as after, ThreadPoolExecutor(len(tests) or 1) as pool, ExitStack() as before:
        for test in tests:
            assert isinstance(test, pytest.Function)
            rig = Rig(tmp_path_factory.mktemp("rig"), request.getfixturevalue("certs"))
            before.callback(rig.close)
            after.callback(rig.close)
            parameters = test.callspec.params if hasattr(test, "callspec") else {}
            test.stash[_RIG] = rig
            test.stash[_RESULT] = pool.submit(test.obj, rig=rig, **parameters)
        yield
