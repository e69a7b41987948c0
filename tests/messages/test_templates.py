"""The catalog of messages, and its two renderers."""

import pickle
import re
from string import Formatter

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadbay import FileFailed
from loadbay.core.message_columns import encode_messages, render_messages
from loadbay.core.problems import load_problems, render_problems
from loadbay.messages import TEAM_TEXT, TEMPLATES, Audience, Message, import_errors, row_problems

COLUMN_TEMPLATES = [template for code, template in TEMPLATES.items() if code.startswith(("row.", "record."))]
INTERNAL_PARAMS = {"lookup", "advice", "explanation", "setting", "suggestion", "path", "feed", "key", "file_id"}


def test_partner_texts_name_no_setting_or_internal_parameter():
    for template in TEMPLATES.values():
        text = template.get_text(Audience.PARTNER)
        param_names = {name for _, name, _, _ in Formatter().parse(text)}
        assert text, template.code
        assert not re.search(r"`|loadbay |look-up|\b(format|source|limits)\.\w", text), template.code
        assert param_names.isdisjoint(INTERNAL_PARAMS), template.code


@given(st.sampled_from(COLUMN_TEMPLATES), st.sampled_from([*Audience, None]), st.data())
def test_column_renderer_equals_message_renderer(template, audience, data):
    texts = st.one_of(st.text(max_size=10), st.just('","code":"row.required'), st.just("{label}"))
    params = {name: data.draw(texts) for name in sorted(template.param_names)}
    encoded = pl.select(encode_messages(template, **params)).to_series()
    assert Message.from_json(encoded[0]) == template(**params)
    assert render_messages(encoded, audience).to_list() == [template(**params).render(audience)]


@pytest.mark.parametrize(
    "members",
    ['"message":"secret"', '"cause":"secret","code":"from.a.plugin","params":{"table":"secret"}'],
    ids=["without code", "unknown code"],
)
def test_problem_without_known_code_is_generic_for_partner(members):
    stored = '[{"field":null,"rule":"target","severity":"error",' + members + "}]"
    for audience, expected in [(Audience.TEAM, "secret"), (Audience.PARTNER, TEAM_TEXT.partner)]:
        assert load_problems(stored, audience)[0].message == expected
        assert render_problems(pl.Series([stored]), audience).to_list() == [expected]


def test_nested_message_survives_json_and_keeps_audience():
    problems = [row_problems.REFUSED_BY_TARGET(text="secret"), row_problems.REQUIRED(label="Na\udce9me", value="empty")]
    first = import_errors.FIRST_INVALID_ROW(line=2, location="", problems=problems)
    message = import_errors.TOO_MANY_ERRORS(limit=1000, first=first)
    restored = Message.from_json(message.to_json())
    assert restored == message
    assert "secret" in restored.render(Audience.TEAM)
    assert "secret" not in restored.render(Audience.PARTNER)


def test_template_rejects_wrong_parameters():
    with pytest.raises(TypeError, match=r"takes the parameters \['label', 'value'\]"):
        row_problems.REQUIRED(label="Name")


def test_error_takes_any_arguments():
    error = FileFailed("line", 7)
    assert error.args == ("line", 7)
    assert error.get_message().render(Audience.PARTNER) == TEAM_TEXT.partner
    assert str(pickle.loads(pickle.dumps(FileFailed(import_errors.GIVEN_UP())))) == str(import_errors.GIVEN_UP())
