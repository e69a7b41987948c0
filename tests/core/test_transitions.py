import re
from pathlib import Path

import pytest

from loadbay.core import transitions
from loadbay.core.records import RowId
from loadbay.core.transitions import IllegalTransition, RowChanges, Transition

ARCHITECTURE = (Path(__file__).parents[2] / "docs/architecture.md").read_text()


def test_the_drawn_state_machine_is_the_declared_one():
    def statuses(state):
        return ["ERROR", "REJECTED"] if state == "open" else [state]

    drawn = {
        (source, target, name)
        for start, end, names in re.findall(r"(\w+) --> (\w+): (.*)", ARCHITECTURE)
        for source in statuses(start)
        for target in statuses(end)
        for name in names.split(", ")
    }
    declared = [each for each in vars(transitions).values() if isinstance(each, Transition) and each.name != "undo"]
    assert drawn == {(s, t, each.name) for each in declared for s in each.sources for t in each.targets if s != t}


def test_the_architecture_names_modules_that_exist():
    paths = re.findall(r"`((?:\w+/)?\w+(?:/|\.py))`", ARCHITECTURE.replace("`src/loadbay/`", ""))
    assert paths and [path for path in paths if not (Path(transitions.__file__).parents[1] / path).exists()] == []


def test_a_step_that_starts_elsewhere_is_refused(staged):
    staged.feed()
    staged.take("1,Ann")
    with staged.project.services.stage.write("test") as tx:
        (delivered,) = tx.rows.get([RowId(1, 2)])
        with pytest.raises(IllegalTransition, match="from COMPLETED"):
            RowChanges().supersede(delivered, RowId(2, 2))
        with pytest.raises(IllegalTransition):
            tx.steps.give_back(1)
