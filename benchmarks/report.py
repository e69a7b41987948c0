"""Writes the recorded figures into docs/performance.md and draws docs/speed.svg: python -m benchmarks.report"""

import json
import re
from pathlib import Path
from statistics import median

from benchmarks.measuring import RESULTS

_DOCS = Path(__file__).parents[1] / "docs"
_PEERS = {
    "loadbay": "Loadbay: check, stage, deliver",
    "floor": "Bare \\copy of clean rows",
    "script": "Plain SQL script",
    "dlt": "dlt, Arrow and merge",
    "pandas": "pandas, to_sql",
    "duckdb": "DuckDB, PostgreSQL extension",
}
# The work, Loadbay's run, what it is compared with, and the ratio aimed at.
_AIMS = [
    ("1 million rows into an empty table", "empty/loadbay", "the floor", "empty/floor", 1.1),
    ("", "empty/loadbay", "the script", "empty/script", 0.5),
    ("", "empty/loadbay", "dlt", "empty/dlt", 0.45),
    ("", "empty/loadbay", "pandas", "empty/pandas", None),
    ("", "empty/loadbay", "DuckDB", "empty/duckdb", None),
    ("The same keys again, a tenth changed", "again/loadbay", "the script", "again/script", 0.6),
    ("", "again/loadbay", "a script that skips unchanged rows", "again/skipping script", 0.8),
    ("1 million invoices among 10 million keys", "invoices/loadbay", "the script", "invoices/script", 1),
    ("1 million rows into SQLite", "sqlite/loadbay", "its `.import`", "sqlite/floor", None),
    ("1 million rows into MariaDB", "mysql/loadbay", "its `LOAD DATA`", "mysql/floor", 2.5),
    ("The stage on PostgreSQL", "empty/stage on postgresql", "on SQLite", "empty/loadbay", 1.3),
    ("Every cell quoted, some line breaks", "empty/quoted", "the clean file", "empty/loadbay", 1.3),
    ("One ragged row in 1,000", "empty/ragged", "the clean file", "empty/loadbay", 1.3),
    ("10 million rows", "large/loadbay", "1 million", "large/loadbay small", 12),
    ("", "large/loadbay", "the floor", "large/floor", None),
    ("Importing 1 million rows of fixed width", "formats/fixed", "as CSV", "formats/csv", 1.5),
    ("The same as JSON Lines", "formats/jsonl", "as CSV", "formats/csv", 1.5),
    ("1 million lines in 200,000 documents", "documents/adjacent", "two bare copies", "documents/floor", 1.3),
    ("The same with scattered lines", "documents/scattered", "adjacent", "documents/adjacent", 2),
    ("Importing 1 million invoices with a look-up of 1 million", "lookups/with", "without", "lookups/without", 1.25),
    ("1 million invoices with totals", "totals/with", "without", "totals/without", 1.05),
    ("4 million invoices in one transaction", "whole/large", "1 million", "whole/small", None),
    ("The same in batches", "whole/batches", "in one transaction", "whole/large", None),
    ("Importing 500,000 invalid rows", "errors/invalid", "valid ones", "errors/valid", 3),
    ("1 million rows, all invalid", "invalid/loadbay", "100,000", "invalid/small", 10),
    ("100,000 invoices, of which PostgreSQL refuses 1,000", "refusals/one in 100", "none", "refusals/none", 5),
    ("Withdrawing 300,000 customers", "withdraw/withdraw customers", "their import", "withdraw/import customers", 1),
    ("Withdrawing 300,000 invoices", "withdraw/withdraw invoices", "their import", "withdraw/import invoices", 1),
    ("500 files of 10 rows", "small/loadbay", "a transaction and a rename for each", "small/script", 15),
    ("The last 250 of 1,000 such files", "files/folder 4", "the first 250", "files/folder 1", None),
    ("The same over SFTP", "files/sftp 4", "the first 250", "files/sftp 1", None),
    ("Importing a workbook of 200,000 rows", "workbook/loadbay", "calamine's own read", "workbook/calamine", 4),
    ("Importing 1 million rows with three expressions", "expressions/with", "without", "expressions/without", None),
    ("A snapshot's second night of 1 million rows, into PostgreSQL", "night/second", "the first", "night/first", 1),
    ("", "night/second", "dlt", "night/dlt", 0.5),
    ("The same into an API", "night_of_api/second", "the first", "night_of_api/first", 1),
    ("The same with 10 million rows", "large_night/second", "the first", "large_night/first", 1),
    ("The thirtieth night of 200,000 rows", "month/thirtieth", "the second", "month/second", 1),
    ("Importing 500 MB of XML", "xml/loadbay", "a bare lxml pass", "xml/lxml", 2.5),
    ("Importing a JSON array", "json/json", "as JSON Lines", "json/jsonl", 1.5),
    ("Importing documents in two files", "pairs/two", "in one table", "pairs/one", 1.5),
    ("E-invoices, one to a file", "einvoices/xml", "as CSV files", "einvoices/csv", 2),
    ("Importing a camt statement of 30,000 entries", "camt/30000", "3,000", "camt/3000", 12),
    ("300,000 rows of 30 columns", "thirty_columns/loadbay", "the floor", "thirty_columns/floor", 2.5),
    ("Exporting 1 million rows as CSV", "after_a_load/csv", "loading them", "after_a_load/load", 1.5),
    ("The same as JSON Lines", "after_a_load/jsonl", "loading them", "after_a_load/load", 1.5),
    ("`verify --target` for them", "after_a_load/verify", "loading them", "after_a_load/load", 1.5),
    ("1 million rows to a function", "other_targets/function", "to a table", "other_targets/table", 1.6),
    ("The same to an API in batches", "other_targets/api", "to a table", "other_targets/table", 1.6),
    ("The same to a PostgreSQL procedure", "other_targets/procedure", "to a table", "other_targets/table", 2),
    ("1 million rows under `--watch`", "watching/watch", "`run`", "watching/run", 1.1),
    ("The same by a `worker`", "watching/worker", "`run`, stage on PostgreSQL", "watching/run on postgresql", 1.1),
    ("`mend` of 100,000 rows", "mending/mend", "their import", "mending/import", 3),
    ("Its `undo`", "mending/undo", "their import", "mending/import", 3),
    ("Their `retry`", "mending/retry", "their import", "mending/import", 3),
    ("Their `dismiss`", "mending/dismiss", "their import", "mending/import", 3),
    ("2,000 rows of 1,500 columns", "wide/1500", "150 columns", "wide/150", 10),
    ("3,000 rows to an API that takes 50 ms, 16 at once", "api/loadbay", "16 plain threads", "api/threads", 1.3),
]


def _table(*lines):
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in [lines[0], ["---"] * len(lines[0]), *lines[1:]])


def _speed(figures):
    rows = []
    for work, ours, other, theirs, aim in _AIMS:
        ours, theirs = (figures[line][name] for line, name in (ours.split("/"), theirs.split("/")))
        ratio = median(one / another for one, another in zip(ours["seconds"], theirs["seconds"], strict=True))
        own = [f"{median(ours['seconds']):.1f} s", f"{ours['megabytes']} MB"] if work else ["", ""]
        rows.append(
            [work, *own, f"{other}, {median(theirs['seconds']):.1f} s", f"{ratio:.2f}", f"{aim:g}" if aim else ""]
        )
    status, year = (median(figures[line][name]["seconds"]) for line, name in (("start", "status"), ("year", "totals")))
    return _table(["Work", "Time", "Memory", "Beside", "Ratio", "Aim"], *rows) + (
        f"\nAfter the first line the stage has {figures['stage bytes'] / 1e6:.1f} MB, and the file "
        f"{figures['file bytes'] / 1e6:.1f} MB. SFTP connections in one run: {figures['sftp connections']}.\n"
        f"200 cells of 900 kB take {figures['cells']['loadbay']['megabytes']} MB of memory, and 1 million invoices in "
        f"one transaction {figures['whole']['small']['megabytes']} MB. The aim for all is 750 MB.\n"
        f"`loadbay status` takes {status:.2f} s. "
        f"A year's totals over 10 million rows take {1000 * year:.0f} ms; the aim is 300.\n"
        f"The latest run was on {figures['machine']} and PostgreSQL {figures['postgresql']}.\n"
    )


def _portal(figures):
    def column(own):
        calls, saves = own["page milliseconds"], own["save milliseconds"]
        slowest = (max((of(times), page) for page, times in calls.items()) for of in (median, max))
        return [
            f"{median(map(median, calls.values())):.0f} ms",
            *(f"{took} ms ({page})" for took, page in slowest),
            f"{max(own['bulk fix seconds'].values()):.1f} s",
            f"{saves['slowest']} ms of {saves['saves']} saves",
            "{seconds} s, {megabytes} MB".format(**own["copy"]),
        ]

    aims = {
        "The median page": "",
        "The slowest page, by its median call": "300 ms",
        "The slowest single call": "300 ms",
        "A bulk fix of 10,000 rows, the slower feed": "5 s",
        "The slowest save during an import": "1 s",
        "`copy-stage` to the other kind": "750 MB",
    }
    columns = aims, column(figures["sqlite"]), column(figures["postgresql"]), aims.values()
    return _table(["", "SQLite", "PostgreSQL", "Aim"], *zip(*columns, strict=True))


def _idle(figures):
    aims = {
        "cores": ("Cores", 0.1),
        "connections": ("Most connections to the stage", 20),
        "files": ("Most open files", 200),
        "megabytes": ("Memory in MB", 750),
        "seconds": ("Seconds until a new file is delivered", 10),
    }
    rows = ([title, figures["sqlite"][name], figures["postgresql"][name], aim] for name, (title, aim) in aims.items())
    return _table(["", "SQLite", "PostgreSQL", "Aim"], *rows)


def _workers(figures):
    one, four = median(figures["1 worker"]), median(figures["4 workers"])
    return _table(["1 worker", "4 workers", "Ratio", "Aim"], [f"{one} s", f"{four} s", f"{one / four:.1f}", 3])


def _soak(figures):
    stages, names = {"SQLite": "sqlite", "PostgreSQL": "postgresql"}, ["kills", "files", "rows", "lost", "doubled"]
    rows = ([title, *(f"{figures[stage][name]:,}" for name in names)] for title, stage in stages.items())
    return _table(["Stage", *map(str.title, names)], *rows)


def _sweep(figures):
    def line(group):
        times = figures[group]
        slowest = sorted(times, key=lambda name: -times[name][1])[:3]
        named = "; ".join(f"`{name}` {times[name][0]:.1f} and {times[name][1]:.1f} s" for name in slowest)
        middle = (median(own[at] for own in times.values()) for at in (0, 1))
        return [f"{len(times)} {group}", "{:.2f} and {:.2f} s".format(*middle), named]

    groups = ["commands", "pages", "formats", "sources", "targets"]
    return _table(["Timed", "The median, at both sizes", "The slowest three"], *map(line, groups))


def _chart(figures):
    seconds = {name: median(figures["empty"][name]["seconds"]) for name in _PEERS}
    parts = ['<text x="16" y="28" font-weight="bold">1 million rows into PostgreSQL, on 2 cores</text>']
    for at, name in enumerate(sorted(seconds, key=seconds.get)):
        y, width = 46 + 30 * at, round(380 * seconds[name] / max(seconds.values()))
        colour = "#1f5fbf" if name == "loadbay" else "#aab2bd"
        parts += [
            f'<text x="240" y="{y + 16}" text-anchor="end">{_PEERS[name]}</text>',
            f'<rect x="250" y="{y}" width="{width}" height="22" fill="{colour}"/>',
            f'<text x="{258 + width}" y="{y + 16}">{seconds[name]:.1f} s</text>',
        ]
    start = '<svg xmlns="http://www.w3.org/2000/svg" width="700" height="234" font-family="sans-serif" font-size="14">'
    return "\n".join([start, '<rect width="700" height="234" rx="6" fill="#fff"/>', *parts, "</svg>\n"])


if __name__ == "__main__":
    text = (_DOCS / "performance.md").read_text()
    recorded = {path.stem: json.loads(path.read_text()) for path in RESULTS.glob("*.json")}
    tables = {"speed": _speed, "sweep": _sweep, "idle": _idle, "portal": _portal, "workers": _workers, "soak": _soak}
    for name, write in tables.items():
        if name in recorded:
            text = re.sub(rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", rf"\1\n{write(recorded[name])}\n\2", text)
    (_DOCS / "performance.md").write_text(text)
    (_DOCS / "speed.svg").write_text(_chart(recorded["speed"]))
