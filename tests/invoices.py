"""A feed of invoices with lines, and its files in each layout."""

import json

from bay import TABLE

HEAD = {"id": {}, "total": {"type": "decimal", "required": True}}
LINES = {"pos": {"type": "integer"}, "amount": {"type": "decimal", "required": True}}
ADDS_UP = [{"name": "adds_up", "expect": "sum(amount) = total"}]
HEADER = "id,total,pos,amount"


def declare(bay, layout="repeated", lines=(), target=None, **settings):
    head, fields, own, format = HEAD, LINES, {}, {}
    if layout == "types":
        own = {"head_record": "H;", "line_record": "L;", "columns": ["type", "pos", "amount"]}
        format = {"columns": ["type", "id", "total"]}
    elif layout == "fixed":
        own, format = {"head_record": "H", "line_record": "L"}, {"kind": "fixed"}
        head, fields = (
            {n: f | {"at": at} for (n, f), at in zip(some.items(), ([2, 5], [6, 11]), strict=True)}
            for some in (HEAD, LINES)
        )
    elif layout == "jsonl":
        own, format = {"from": "body.items"}, {"kind": "jsonl"}
    settings = {"checks": ADDS_UP, "format": format} | settings
    bay.feed(
        head, lines={"fields": fields, **own, **dict(lines)}, target=target or TABLE | {"lines_table": "l"}, **settings
    )


def written(layout, documents):
    """Takes each document as its id, its total and its amounts."""
    rows = [HEADER] * (layout in ("repeated", "blank", "scattered"))
    for id, total, *amounts in documents:
        lines = list(enumerate(amounts, 1))
        if layout == "jsonl":
            rows.append(
                json.dumps({"id": id, "total": total, "body": {"items": [{"pos": n, "amount": a} for n, a in lines]}})
            )
        elif layout == "types":
            rows += [f"H;{id};{total}", *(f"L;{n};{a}" for n, a in lines)]
        elif layout == "fixed":
            rows += [f"H{id:4}{total:>6}", *(f"L{n:4}{a:>6}" for n, a in lines)]
        else:
            rows += [
                ("," if layout == "blank" and n != 1 and n else f"{id},{total}") + f",{n},{a}"
                for n, a in lines or [("", "")]
            ]
    if layout == "scattered":
        rows[1:] = sorted(rows[1:], key=lambda row: row.split(",")[2] or "1")
    return "\n".join(rows) + "\n"


def booked(bay):
    """Gives each document in the target as its id, its total and its amounts."""
    if not bay.sql("SELECT 1 FROM sqlite_schema WHERE name = 't'"):
        return []
    lines = bay.sql("SELECT id, amount FROM l ORDER BY pos")
    assert {id for id, _ in lines} <= {id for id, *_ in bay.sql()}
    return [(id, total, *(amount for own, amount in lines if own == id)) for id, total in bay.sql()]
