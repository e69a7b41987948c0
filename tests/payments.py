"""A feed of payments, and the people who work on it."""

from bay import TABLE

FIELDS = {
    "id": {},
    "name": {"required": True},
    "total": {"type": "decimal", "scale": 2},
    "currency": {"default": "EUR"},
}
HEADER = "id,name,total,currency"


def declare(bay, *, four_eyes=False, fields=(), **settings):
    fields = FIELDS | {"total": FIELDS["total"] | {"approve": four_eyes}} | dict(fields)
    bay.feed(fields, **{"amount": "total", "currency": "currency", "target": TABLE} | settings)


def take(bay, *lines, deliver=True):
    """A line may leave out the currency."""
    return bay.take(*(line + "," * (3 - line.count(",")) for line in lines), header=HEADER, deliver=deliver)


def paid(bay):
    """Delivers, and gives the amount of each id that the target holds."""
    assert not bay.project.deliver().troubles
    if not bay.sql("SELECT 1 FROM sqlite_schema WHERE name = 't'"):
        return {}
    rows = bay.sql("SELECT id, total FROM t")
    assert len(dict(rows)) == len(rows)
    return dict(rows)


def sums(bay, **days):
    return {
        (total.currency, total.status): (total.rows, total.amount, total.without_amount)
        for total in bay.project.totals(**days)
        if total.rows
    }
