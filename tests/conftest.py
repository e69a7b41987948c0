import os
import shutil
import tempfile
import zlib
from contextlib import ExitStack, closing
from itertools import groupby
from pathlib import Path

import pytest
from bay import Bay
from browsing import PASSWORD, serving
from hypothesis import HealthCheck, Phase, settings
from playwright.sync_api import sync_playwright
from servers.mariadb import Mariadb, Mysql
from servers.openssh import Openssh
from servers.postgresql import Postgresql
from servers.process import program
from servers.stores import Minio, Rclone
from servers.vsftpd import Vsftpd
from support import IS_THOROUGH, ROTATION

from loadbay.core.tuning import tuning
from loadbay.stage import Stage

pytest.register_assert_rewrite("simulation")

settings.register_profile(
    "seeded",
    phases=[Phase.explicit, Phase.generate, Phase.shrink],
    derandomize=True,
    max_examples=40,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=800)
settings.load_profile("thorough" if IS_THOROUGH else "seeded")

# The tests kill processes but never cut the power, so waiting for a disk would show nothing.
if "TMPDIR" not in os.environ and Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").free > 2 * 10**9:
    tempfile.tempdir = os.environ["TMPDIR"] = "/dev/shm"

# The tests' own servers are on loopback, and nothing of the user's set-up may reach them.
for name in list(os.environ):
    if name == "LOADBAY_STAGE" or name.lower().endswith("_proxy") or name.startswith("AWS_"):
        del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def pytest_report_header():
    return f"To repeat these samples: LOADBAY_TEST_ROTATION={ROTATION}"


def pytest_collection_modifyitems(config, items):
    """Chooses the usual profile's tests. A PostgreSQL stage differs only in SQL and locks, so a test asks for it."""
    if IS_THOROUGH:
        return

    def is_usual(item):
        stage = item.callspec.params.get("new_stage") if hasattr(item, "callspec") else None
        is_wanted = stage != "postgresql" or item.get_closest_marker("both_stages")
        return is_wanted and not item.get_closest_marker("thorough")

    usual = []
    for test, group in groupby(filter(is_usual, items), lambda item: item.nodeid.partition("[")[0]):
        cases = list(group)
        # Each test starts at another case, so that a suite meets every kind of server, and so does each commit.
        first = (zlib.crc32(test.encode()) + ROTATION) % min(3, len(cases))
        usual += cases[first::3] if cases[0].get_closest_marker("sampled") else cases
    config.hook.pytest_deselected(items=list(set(items) - set(usual)))
    items[:] = usual


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("LOADBAY_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"No test may be skipped here: {report.longrepr[-1]}"
    return report


@pytest.fixture(autouse=True)
def set_limits():
    """Return a function that overrides fields of `Tuning` until the test ends. Every test has a short retry timeout."""
    with ExitStack() as overrides:
        overrides.enter_context(tuning.override(retry_timeout_seconds=0.3))
        yield lambda **limits: overrides.enter_context(tuning.override(**limits))


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="session")
def _postgresql():
    with Postgresql("fsync=off", "full_page_writes=off", "max_wal_size=64MB") as server:
        yield server


@pytest.fixture
def postgresql(_postgresql):
    yield _postgresql
    _postgresql.drop_databases()


@pytest.fixture(scope="session")
def _empty_stage(_postgresql):
    """A database to copy, which is quicker than making the tables each time."""
    with closing(Stage(url := _postgresql.new_database(), Path())) as stage:
        stage.confirm()
    _postgresql.databases.remove(url)
    return url


@pytest.fixture(scope="session")
def mariadb():
    with Mariadb() as server:
        yield server


@pytest.fixture(scope="session")
def mysql():
    with Mysql() as server:
        yield server


@pytest.fixture
def minio():
    """Each test gets its own, because its listings slow down with every bucket and call."""
    with Minio() as server:
        yield server


@pytest.fixture
def rclone(minio):
    with Rclone(minio) as server:
        yield server


@pytest.fixture(scope="session")
def openssh():
    with Openssh() as server:
        yield server


@pytest.fixture(scope="session")
def vsftpd():
    with Vsftpd() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def new_stage(request):
    """Gives a function that makes a stage, or with `bare` an empty database. None stands for the usual SQLite file."""
    if request.param == "sqlite":
        return lambda bare=False: None
    server, template = request.getfixturevalue("postgresql"), request.getfixturevalue("_empty_stage")
    return lambda bare=False: server.new_database(None if bare else template)


@pytest.fixture
def bay(tmp_path):
    with closing(Bay(tmp_path / "project")) as bay:
        yield bay


@pytest.fixture
def staged(tmp_path, new_stage):
    """A project on each kind of stage. Whatever a test does to it, its counts must add up."""
    with closing(Bay(tmp_path / "project", new_stage())) as bay:
        yield bay
        assert bay.project.verify() == []


@pytest.fixture
def small_batches(set_limits):
    set_limits(max_rows_per_batch=2)


@pytest.fixture(scope="session")
def s3():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium", "chromium"))
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    faults = []
    with browser.new_context(viewport={"width": 1366, "height": 768}, ignore_https_errors=True) as context:
        context.set_default_timeout(15_000)
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
        context.on("request", lambda request: "//127.0.0.1:" in request.url or faults.append(request.url))
        yield context.new_page()
    assert faults == []


@pytest.fixture
def visit(bay, page, stack):
    """Gives a function that opens a page as the admin kim."""

    def go(path):
        if not hasattr(go, "url"):
            bay.project.add_user("kim", "admin", password=PASSWORD)
            go.url = stack.enter_context(serving(bay.project))
            token = bay.project.services.logins.log_in("kim", 3600)
            page.context.add_cookies([{"name": "loadbay_login", "value": token, "url": go.url}])
        page.goto(go.url + path)

    return go
