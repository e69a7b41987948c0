import pytest

from loadbay.core.tuning import Tuning


def test_override_restores_limit_after_error():
    tuning = Tuning(max_rows_per_batch=7)
    with pytest.raises(ZeroDivisionError), tuning.override(max_rows_per_batch=2):
        assert tuning.max_rows_per_batch == 2
        raise ZeroDivisionError
    assert tuning.max_rows_per_batch == 7


def test_override_rejects_unknown_limit():
    tuning = Tuning(max_rows_per_batch=7)
    with pytest.raises(AttributeError, match="max_rows"), tuning.override(max_rows_per_batch=2, max_rows=2):
        pass
    assert tuning.max_rows_per_batch == 7
