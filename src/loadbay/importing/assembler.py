"""Gathers a file's records into documents: by their key, or in a returned error file by their Row_Id."""

from collections.abc import Iterable, Iterator

import polars as pl
import xxhash

from loadbay.core import row_ids
from loadbay.core.documents import (
    BESIDE,
    DIGEST,
    HEADLESS,
    IS_HEAD,
    OF_HEAD,
    OF_LINES,
    PLACE,
    RECORDS,
    STRAY,
    WAITS_FOR,
    nested,
)
from loadbay.core.records import FAULT, KEY, LINE, ORIGINAL, RAW
from loadbay.errors import FileFailed
from loadbay.importing.gathering import OWNER, gathered
from loadbay.importing.joining import Joining
from loadbay.messages import Message, import_errors, record_errors
from loadbay.reading.cells import may_be_two_records
from loadbay.rules import Origin, Rules

_MOST_TOGETHER = 200_000  # records of one document, with those below it that cannot be placed
_LINE, _OWNER, _STRAY = pl.col(LINE), pl.col(OWNER), pl.col("stray")
_STARTS, _DOCUMENT = pl.col("starts"), pl.col("document")


class Scattered(Exception):
    """A document stands in several places, so the file must be read again in the slower way."""


def _with_first_fault(records: pl.DataFrame) -> pl.DataFrame:
    """Makes a returned document malformed as a whole if one of its records is."""
    return records.drop(PLACE).with_columns(pl.col(RAW, FAULT).drop_nulls().first().over(OWNER))


class Assembler:
    def __init__(self, rules: Rules, origin: Origin, *, is_scattered: bool) -> None:
        self._rules, self._origin, self._layout, self._is_scattered = rules, origin, origin.layout, is_scattered
        self._head = [ORIGINAL + name for name in self._layout.head_columns]
        own = [name for name in self._layout.head_columns if name not in self._layout.given]
        self._read = [ORIGINAL + name for name in rules.feed.columns_of(own).values()]
        self._seen = pl.Series(dtype=pl.UInt64)  # the hashes of the keys so far
        self._far = pl.Series(dtype=pl.UInt64)  # the key hashes of unplaced records far from their document
        self._last_strays = pl.DataFrame(schema={KEY: pl.String, "group": pl.String, "stray": pl.String})
        self._above: pl.DataFrame | None = None  # the strays of the last frame, which may hold the next document back
        self.records = 0

    def documents(self, frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        frames = map(self._counted, frames)
        if self._layout.is_error_file:
            return map(self._nested, map(_with_first_fault, gathered(self._by_row_id(frames))))
        if self._layout.lines_start:
            return map(self._nested, Joining(self._rules, self._origin).documents(frames))
        runs = self._runs(frames)
        if self._is_scattered:
            return map(self._nested, gathered(map(self._without_strays, runs)))
        return map(self._nested, self._adjacent(runs))

    def _counted(self, frame: pl.DataFrame) -> pl.DataFrame:
        self.records += len(frame)
        return frame

    def _by_row_id(self, frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Groups records into documents by their Row_Id.

        A record without a Row_Id joins the document above if its head's cells are empty, or else the one with its key.
        """
        by_key, group, column = dict[str | None, str](), "", self._layout.id_column
        for frame in map(self._keyed, frames):
            cells = pl.col(ORIGINAL + column).str.strip_chars().replace("", None) if column else pl.lit(None, pl.String)
            ids = pl.coalesce(pl.col(RAW).str.extract(row_ids.FORM, 0), cells.str.replace(r" place \d+$", ""))
            records, groups = frame.select(LINE, KEY, "continues", id=ids).rows(), []
            by_key = {key: id for _, key, _, id in reversed(records) if key and id} | by_key
            for line, key, continues, id in records:
                if id or not (continues and group):
                    group = id or by_key.get(key) or (f"key {key}" if key else f"line {line}")
                by_key |= {key: group} if key else {}
                groups.append(group)
            frame = frame.with_columns(_LINE.alias(OWNER), group=pl.Series(groups), stray=pl.lit(None, pl.String))
            yield frame.select(LINE, RAW, FAULT, "stray", OWNER, "group", f"^{ORIGINAL}(?s:.*)$")

    def _adjacent(self, runs: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        yield from map(self._if_adjacent, runs)
        if self._seen.is_in(self._last_strays[KEY].hash().implode()).any():
            raise Scattered

    def _runs(self, frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Yields records with their OWNER. The last document of a frame waits for the next, in which it may go on."""
        assert self._rules.feed.lines
        rest, most = None, max(_MOST_TOGETHER, 2 * self._rules.feed.lines.max)
        for frame in map(self._keyed, frames):
            placed = self._placed(frame if rest is None else pl.concat([rest.select(frame.columns), frame]))
            cut = next(iter(placed["starts"].arg_true().tail(1)), 0)
            if cut:
                yield placed[:cut]
            if len(rest := placed[cut:]) > most:
                raise FileFailed(import_errors.DOCUMENT_TOO_LONG(limit=most, line=rest[LINE][0]))
        if rest is not None:
            yield rest

    def _keyed(self, records: pl.DataFrame) -> pl.DataFrame:
        """Adds each record's KEY, and whether it has a head (`has_head`) or belongs to the one above (`continues`)."""
        is_whole = pl.col(FAULT).is_null()
        if IS_HEAD in records.columns:
            has_head = pl.col(IS_HEAD).fill_null(False) & (is_whole | self._layout.nests)
            return records.with_columns(
                pl.lit(None, pl.String).alias(KEY), has_head=has_head, continues=pl.col(IS_HEAD).eq_missing(False)
            )
        blanks = [pl.col(name).fill_null("").str.strip_chars() == "" for name in self._read]
        is_blank = pl.all_horizontal(blanks) if blanks else pl.lit(False)
        records = records.with_columns(self._rules.keys_in(records, self._origin).alias(KEY), continues=is_blank)
        return records.with_columns(has_head=is_whole & ~pl.col("continues") & pl.col(KEY).is_not_null())

    def _placed(self, records: pl.DataFrame) -> pl.DataFrame:
        has_head, continues, key = pl.col("has_head"), pl.col("continues"), pl.col(KEY)
        records = records.with_columns(group=pl.when(has_head).then(key), first=pl.int_range(pl.len()) == 0)
        is_new = pl.col("group").ne_missing(pl.col("group").forward_fill().shift()) | (IS_HEAD in records.columns)
        # What follows a malformed record belongs to it, unless that record is known to be a line of the document above.
        is_line = ~pl.col("first") & (continues | (key == pl.when(has_head).then(key).forward_fill()).fill_null(False))
        if records[FAULT].count():
            is_line &= ~may_be_two_records(pl.col(FAULT))  # the second may be a head
        is_stray = ~has_head & (pl.col(FAULT).is_not_null() | ~continues | pl.col("first"))
        kind = pl.when(is_line).then(pl.lit("line")).otherwise(pl.lit("unknown"))
        records = records.with_columns(starts=has_head & is_new, stray=pl.when(is_stray).then(kind))
        records = records.with_columns(document=pl.when(_STARTS).then(_LINE).forward_fill())
        anchor = pl.when(_STRAY == "unknown").then(_LINE).when(has_head).then(_DOCUMENT).forward_fill()
        return records.with_columns(pl.when(_STRAY.is_not_null()).then(_LINE).otherwise(anchor).alias(OWNER))

    def _if_adjacent(self, records: pl.DataFrame) -> pl.DataFrame:
        hashes = records.filter(_STARTS)["group"].drop_nulls().hash()
        if hashes.n_unique() < len(hashes) or self._seen.is_in(hashes.implode()).any():
            raise Scattered
        self._seen.append(hashes)
        if records["stray"].count() or len(self._last_strays):
            self._note_far_strays(pl.concat([self._last_strays, records.select(self._last_strays.columns)]))
        if len(self._far) and self._seen.is_in(self._far.implode()).any():
            raise Scattered
        return records

    def _note_far_strays(self, records: pl.DataFrame) -> None:
        """Notes the malformed records that show the key of a document elsewhere, since the file is then scattered."""
        key, group = pl.col(KEY), pl.col("group")
        strays = records.with_columns(below=group.backward_fill()).filter(
            _STRAY.is_not_null() & key.is_not_null() & key.ne_missing(group.forward_fill())
        )
        self._last_strays = strays.filter(pl.col("below").is_null()).drop("below")
        self._far.append(strays.filter(key != pl.col("below"))[KEY].hash())

    def _without_strays(self, records: pl.DataFrame) -> pl.DataFrame:
        if len(strays := records.drop_nulls("stray")):
            fault = strays[FAULT][0]
            cause = Message.from_json(fault) if fault else record_errors.NO_KEY()
            raise FileFailed(import_errors.SCATTERED_ORPHAN(line=strays[LINE][0], cause=cause))
        return records.select(LINE, RAW, FAULT, "stray", OWNER, pl.col("group").forward_fill(), f"^{ORIGINAL}(?s:.*)$")

    def _beside_strays(self, documents: pl.DataFrame, records: pl.DataFrame) -> pl.DataFrame:
        """Makes the documents above and below each unplaced record wait, and notes the affected lines in BESIDE."""
        blocked, before, self._above = [], self._above, None
        if before is not None:
            blocked.append(before.select(LINE, document=documents[LINE][0]))
        if records["stray"].count():
            placed = pl.when((_OWNER == _DOCUMENT) & _STRAY.is_null()).then(_DOCUMENT)
            sides = {"above": placed.forward_fill(), "below": placed.backward_fill()}
            strays = records.sort(LINE).select(LINE, "stray", **sides).drop_nulls("stray")
            blocked += [strays.select(LINE, document=side) for side in ("above", "below")]
            self._above = last if len(last := strays.filter(pl.col("below").is_null())) else None
            end = pl.col("below").fill_null(records[LINE].max() + 1)  # type: ignore[operator]
            own = strays.select(LINE, pl.format("{}-{}", pl.col("above").fill_null(0), end).alias(ORIGINAL + BESIDE))
            documents = documents.join(own, on=LINE, how="left", maintain_order="left")
        if not blocked:
            return documents
        by_document = pl.concat(blocked, how="vertical_relaxed").group_by("document")
        ranges = by_document.agg(_LINE.min().alias(WAITS_FOR), range=pl.format("{}-{}", _LINE.min(), _LINE.max()))
        documents = documents.join(ranges, left_on=LINE, right_on="document", how="left", maintain_order="left")
        beside = pl.coalesce(pl.selectors.by_name(ORIGINAL + BESIDE, "range", require_all=False))
        return documents.with_columns(beside.alias(ORIGINAL + BESIDE)).drop("range")

    def _nested(self, records: pl.DataFrame) -> pl.DataFrame:
        if records["stray"].count():
            records = records.sort(OWNER, maintain_order=True)
        is_first = records.select(_OWNER.ne_missing(_OWNER.shift())).to_series()
        owners, heads = is_first.cum_sum() - 1, records.filter(is_first)
        marks = _STRAY.alias(ORIGINAL + STRAY), pl.selectors.by_name(ORIGINAL + HEADLESS, require_all=False)
        documents = heads.select(LINE, RAW, FAULT, *map(pl.col, self._head), *marks)
        documents = self._beside_strays(documents, records)
        names = {ORIGINAL + name: ORIGINAL + name.removeprefix(OF_LINES) for name in self._layout.line_columns or ()}
        cells = [records[LINE], *(records[name].alias(bare) for name, bare in names.items())]
        for name in dict.fromkeys(self._read):
            own = records[name]
            if (differs := (own != heads[name].gather(owners).fill_null("")) & (own != "")).any():
                differing = own.zip_with(differs.fill_null(False), own.clear(len(own)))
                cells.append(differing.alias(name.replace(ORIGINAL, ORIGINAL + OF_HEAD, 1)))
        if PLACE in records.columns:
            cells.append(records[PLACE].alias(ORIGINAL + PLACE))
        lines = pl.DataFrame(cells)
        if IS_HEAD in records.columns:
            is_line = records[IS_HEAD].eq_missing(False) | records["stray"].is_not_null()
            lines, owners = lines.filter(is_line), owners.filter(is_line)
        digests = self._digests(lines, owners, documents)
        return documents.with_columns(
            digests.alias(ORIGINAL + DIGEST), nested(lines, owners, len(heads)).alias(RECORDS)
        )

    def _digests(self, lines: pl.DataFrame, owners: pl.Series, documents: pl.DataFrame) -> pl.Series:
        """Hashes everything besides its head that decides a document's verdict.

        Stages store these hashes, so the way in which they are made must never change.
        """
        read = self._rules.feed.of_lines.columns_of([name.removeprefix(ORIGINAL) for name in lines.columns[1:]])
        others = [name for name in lines.columns if name.startswith((ORIGINAL + OF_HEAD, ORIGINAL + PLACE))]
        own = {name: pl.col(ORIGINAL + read[name]) for name in sorted(read)}
        cells: list[pl.Expr] = [pl.when(cell != "").then(f"{name}\0" + cell) for name, cell in own.items()]
        cells += map(pl.col, sorted(others))
        texts = lines.with_columns(text=pl.concat_str(cells or [pl.lit("")], separator="\0", ignore_nulls=True))["text"]
        whole = nested(texts.filter(texts != "").to_frame(), owners.filter(texts != ""), len(documents))
        joined = whole.list.eval(pl.element().struct["text"]).list.join("\n")
        if WAITS_FOR in documents.columns:
            joined = (joined + "\n\n").zip_with(documents[WAITS_FOR].is_not_null(), joined)
        return pl.Series(list(map(xxhash.xxh3_64_hexdigest, joined.cast(pl.Binary).to_list())), dtype=pl.String)
