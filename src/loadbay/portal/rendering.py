"""Templates, and the small helpers that they use. Everything is escaped unless it is marked as safe."""

import re
from collections import deque
from datetime import datetime
from itertools import pairwise
from typing import Any
from urllib.parse import urlencode

import jinja2
from fastapi import Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from markdown_it import MarkdownIt
from markupsafe import Markup, escape

from loadbay.core.records import now
from loadbay.core.secrets import mask
from loadbay.messages import Audience, Message
from loadbay.portal.money import OUTCOMES, amount_of
from loadbay.portal.wording import cell_in_words, fates_in_words, for_clerk, format_in_words, suggestion_in_words
from loadbay.reports.listing import format_amount, format_lasting
from loadbay.results import count_open, counted

OF_PARTNERS = "/partner"  # stands before the path of each route that partners have
_UNAVAILABLE = "This does not work at the moment, and the fault is not yours. Try again later, or tell the receiver."

_markdown = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["link", "image", "autolink"])


def link(path: str, query: dict[str, Any] | None = None, **changes: Any) -> str:
    values = {name: value for name, value in ((query or {}) | changes).items() if value not in (None, "")}
    return f"{path}?{urlencode(values)}" if values else path


def _with_code(text: str) -> Markup:
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _from_markdown(text: str) -> Markup:
    """Renders Markdown. Each cell of a table gets its column's name, which a narrow screen shows beside it."""
    tokens, labels = _markdown.parse(text), deque[str]()
    for token, following in pairwise(tokens):
        if token.type == "table_open":
            labels.clear()
        elif token.type == "th_open":
            labels.append(following.content)
        elif token.type == "td_open":
            token.attrSet("data-label", labels[0])
            labels.rotate(-1)
    return Markup(_markdown.renderer.render(tokens, _markdown.options, {}))


def _age(since: datetime) -> str:
    return format_lasting((now() - since).total_seconds())


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("loadbay.portal"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_templates.globals |= {
    "link": link,
    "count_open": count_open,
    "for_clerk": for_clerk,
    "fates_in_words": fates_in_words,
    "now": now,
    "amount_of": amount_of,
    "OUTCOMES": OUTCOMES,
}
_templates.filters |= {
    "n": "{:,}".format,
    "amount": format_amount,
    "counted": counted,
    "lasting": format_lasting,
    "age": _age,
    "with_code": _with_code,
    "in_words": suggestion_in_words,
    "format_in_words": format_in_words,
    "cell_in_words": cell_in_words,
    "markdown": _from_markdown,
}


def compile_templates() -> None:
    """Compiles all templates, so that the first visitor need not wait for that."""
    for name in _templates.list_templates():
        _templates.get_template(name)


def render(request: Request, template: str, status: int = 200, /, **values: Any) -> Response:
    user = request.state.user
    shared = {"user": user, "may_edit": user and user.role != "viewer", "request": request}
    shared |= {"is_partner": user and user.role == "partner", "path": request.scope["path"].removeprefix(OF_PARTNERS)}
    page = _templates.get_template(f"{template}.html").render(shared | values)
    return HTMLResponse(page.replace("\0", "␀").encode(errors="replace"), status)


def is_for_programs(request: Request) -> bool:
    path: str = request.scope["path"].removeprefix(OF_PARTNERS)
    is_call = path.startswith("/api/") and "text/html" not in request.headers.get("accept", "")
    return is_call or path in ("/metrics", "/health", "/logout", "/api") or path.startswith("/parts/")


def refusal(request: Request, status: int, message: Message | str) -> Response:
    """Answer with an error. A `message` that is plain text is the portal's own, and the same for every user."""
    is_partner = request.state.user and request.state.user.role == "partner"
    if is_partner and status >= 500:
        message = _UNAVAILABLE
    elif isinstance(message, Message):
        message = mask(message.render(Audience.PARTNER if is_partner else Audience.TEAM))
    if is_for_programs(request):
        message = message.encode(errors="replace").decode()
        shown = {"html": _templates.get_template("fault.html").render(message=message)} if request.state.on_page else {}
        return JSONResponse(
            {"detail": message, **shown}, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None
        )
    return render(request, "error", status, message=message)
