"""Whatever people do, and whichever features meet, the target holds the right rows and the source holds no secret."""

import os
from contextlib import closing

import pytest
from bay import Bay
from support import IS_THOROUGH, ROTATION

from simulation.article_feed import TOKEN_VARIABLE
from simulation.change_files import ChangeFileScenario
from simulation.documents import DocumentScenario
from simulation.leak_oracle import URL_TOKEN
from simulation.snapshots import SnapshotScenario

SCENARIO_COUNT = int(os.environ.get("LOADBAY_TEST_SCENARIOS") or (300 if IS_THOROUGH else 10))
FIRST_SEED = ROTATION * 1000
MAX_HOLD_RATE = 0.02


@pytest.fixture(autouse=True)
def _set_url_token(monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, URL_TOKEN)


@pytest.fixture
def play_scenario(bay, request, small_batches, record_property):
    """Return a function that plays one scenario. Every eighth seed uses a PostgreSQL stage."""

    def play(scenario_class, seed, move_count):
        if seed % 8 == 0:
            bay.stage = request.getfixturevalue("postgresql").new_database(request.getfixturevalue("_empty_stage"))
            bay.configure()
        with closing(scenario_class(bay, seed)) as scenario:
            scenario.play(move_count)
        record_property("healthy_files", scenario.healthy_file_count)
        record_property("held_healthy_files", len(scenario.held_healthy_files))

    return play


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + SCENARIO_COUNT))
def test_document_scenario(play_scenario, seed):
    play_scenario(DocumentScenario, seed, move_count=16)


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + SCENARIO_COUNT // 2))
def test_snapshot_scenario(play_scenario, seed):
    play_scenario(SnapshotScenario, seed, move_count=14)


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + SCENARIO_COUNT // 3))
def test_change_file_scenario(play_scenario, seed):
    play_scenario(ChangeFileScenario, seed, move_count=5)


@pytest.mark.timeout(3000)
@pytest.mark.parametrize("scenario_class", [SnapshotScenario, ChangeFileScenario])
def test_healthy_files_are_rarely_held(tmp_path, scenario_class, record_property):
    """The seeds are fixed, so that the rate changes only with the code."""
    healthy_file_count = 0
    hold_reasons = []
    for seed in range(40 if IS_THOROUGH else 2):
        with closing(Bay(tmp_path / str(seed))) as harness:
            with closing(scenario_class(harness, seed, article_count=40)) as scenario:
                scenario.play_healthy_history(file_count=8)
            healthy_file_count += scenario.healthy_file_count
            hold_reasons += scenario.held_healthy_files.values()
    record_property("healthy_files", healthy_file_count)
    record_property("held_healthy_files", len(hold_reasons))
    assert len(hold_reasons) <= MAX_HOLD_RATE * healthy_file_count, hold_reasons
