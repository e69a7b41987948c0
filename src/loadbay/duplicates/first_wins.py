"""`reject` and `repair`: one row holds each key, and an index says which.

A claim is a row's wish for its key, as one line of a frame: KEY, `file_id`, LINE, its file's `name`, the `hash` of
its cells, whether it `repairs` a holder in error, and whether it `overrides` any unsent holder.
"""

import polars as pl

from loadbay.core.documents import DIGEST
from loadbay.core.message_columns import encode_messages
from loadbay.core.prefetch import prefetched
from loadbay.core.problems import APPROVAL, DUPLICATE, RowError, has_rule, load_problems, problem_json
from loadbay.core.records import KEY, LINE, ORIGINAL, PROBLEMS, SUPERSEDED_BY, RowId, StagedRow, from_json
from loadbay.core.sorting import sorted_by
from loadbay.core.transitions import RowChanges
from loadbay.duplicates import holders
from loadbay.duplicates.policy import Gated, Policy, Resolution, open_before
from loadbay.job import durable
from loadbay.messages import Message, row_problems
from loadbay.results import RowStatus
from loadbay.settings import Feed
from loadbay.stage import StagedBatch, StagedFile, Transaction

_KEYS_IN_A_TRANSACTION = 25_000  # a save in the portal waits for one such transaction
_CAUSE = "The key is held by another row"
KEY_IS_FREE = "The key is free now, so the row can be retried"
_HOLDER = {"holder_file": "file_id", "holder_line": LINE, "holder_hash": "hash", "holder_name": "name"}
_IS_SAME_FILE = pl.col("holder_file") == pl.col("file_id")
_IS_HOLDER = _IS_SAME_FILE & (pl.col("holder_line") == pl.col(LINE))


def _describe_duplicates(is_same_file: pl.Expr) -> pl.Expr:
    """Return the encoded message of each claim that has lost its key to the holder beside it."""
    holder = {"key": pl.col(KEY), "file_name": pl.col("holder_name"), "line": pl.col("holder_line")}
    in_same_file = encode_messages(row_problems.DUPLICATE_KEY_IN_FILE, **holder)
    in_other_file = encode_messages(row_problems.DUPLICATE_KEY, **holder)
    return pl.when(is_same_file).then(in_same_file).otherwise(in_other_file).alias("message")


def _claims_in(feed: Feed, file: StagedFile, records: pl.DataFrame, repairs: bool) -> pl.DataFrame:
    keyed = records.drop_nulls(KEY)
    hashes = feed.record_schema.hash_cells(keyed, feed.columns_of(file.layout.columns))
    of_file = {"file_id": pl.lit(file.id, pl.Int64), "name": pl.lit(file.name)}
    return keyed.select(KEY, LINE, **of_file, hash=hashes, repairs=repairs, overrides=file.adopted)


def _with_earlier_names(
    tx: Transaction, feed: Feed, file: StagedFile, records: pl.DataFrame, claims: pl.DataFrame
) -> pl.DataFrame:
    """Makes a claim equal to its holder if their cells are equal, although a field has been renamed since.

    A hash covers the field names, so the claim is hashed again with the names of the holder's rules.
    """
    if not claims["repairs"].any():
        return claims
    read, known = feed.columns_of(file.layout.columns), tx.keys.holders(feed.name, claims[KEY])
    for version in known["holder_rules"].drop_nulls().unique():
        earlier = feed.with_spellings_of(tx.feeds.settings(version))
        if (then := earlier.columns_of(file.layout.columns)) != read and set(then.values()) == set(read.values()):
            hashes = claims.select(KEY).with_columns(
                then=earlier.record_schema.hash_cells(records.drop_nulls(KEY), then)
            )
            held = hashes.join(known, on=KEY, how="left", maintain_order="left")
            claims = claims.with_columns(
                hash=held["then"].zip_with(held["then"].eq_missing(held["holder_hash"]), claims["hash"])
            )
    return claims


def _decide(tx: Transaction, feed: str, claims: pl.DataFrame, known: pl.DataFrame, changes: RowChanges) -> pl.DataFrame:
    """Gives each free key to its first claim.

    It returns the claims that lost, each with its holder. The column `same` marks those that are superseded rather than
    rejected.
    """
    claims = claims.join(known, on=KEY, how="left", maintain_order="left")
    same = pl.col("repairs") & (pl.col("hash") == pl.col("holder_hash"))
    repairs = pl.col("repairs") & ~same & pl.col("holder_in_error") & (pl.col("holder_file") < pl.col("file_id"))
    takers = claims.filter(pl.col("holder_file").is_null() | repairs | pl.col("overrides"))
    takers = _displace(tx, feed, takers.filter(pl.col(KEY).is_first_distinct()), changes)
    tx.keys.remove(feed, takers.drop_nulls("holder_file")[KEY])
    tx.keys.add(feed, takers)
    if len(takers) == len(claims):
        return claims.clear().with_columns(same=False)
    new = takers.select(KEY, **{f"new_{name}": column for name, column in _HOLDER.items()})
    is_later = (pl.col("file_id") > pl.col("new_holder_file")) | (
        (pl.col("file_id") == pl.col("new_holder_file")) & (pl.col(LINE) >= pl.col("new_holder_line"))
    )
    claims = claims.join(new, on=KEY, how="left", maintain_order="left")
    claims = claims.with_columns(pl.when(is_later).then(f"new_{name}").otherwise(name).alias(name) for name in _HOLDER)
    return claims.filter(~_IS_HOLDER).with_columns(same=same | pl.col("overrides"))


def _displace(tx: Transaction, feed: str, takers: pl.DataFrame, changes: RowChanges) -> pl.DataFrame:
    """Supersedes the holders whose keys these claims take.

    It returns the claims, without those whose holder is closed or on its way to the target. A claim from a file at the
    gate gets the key, but its holder stays open until `take_effect`.
    """
    contested = takers.drop_nulls("holder_file").select("holder_file", "holder_line", "file_id", LINE)
    by = {RowId(*ids[:2]): RowId(*ids[2:]) for ids in contested.rows()}
    if not (found := tx.rows.get(by)):
        return takers
    in_flight, staying, gated = tx.sends.in_flight(found), [], Gated(tx, feed)
    for holder in found:
        if changes.current(holder).status not in (RowStatus.READY, RowStatus.ERROR) or holder.id in in_flight:
            staying.append(holder.key)
        elif gated.may_displace(by[holder.id].file_id, holder.file_id):
            changes.supersede(holder, by[holder.id])
    return takers.filter(~pl.col(KEY).is_in(staying)) if staying else takers


def restate_rejected(tx: Transaction, feed: str, keys: list[str]) -> int:
    """Rewrites the message of each REJECTED row with one of these keys, to name the key's present holder.

    It returns the number of those rows whose key is free.
    """
    changes, wanted = RowChanges(), pl.Series(keys, dtype=pl.String)
    rows = [row for row in tx.rows.open_with_keys(feed, wanted) if row.status == RowStatus.REJECTED]
    messages = (
        dict(tx.keys.holders(feed, wanted).select(KEY, _describe_duplicates(pl.lit(False))).rows()) if rows else {}
    )
    for row in rows:
        problem = load_problems(row.problems)[0]
        if row.key in messages:
            error = RowError(problem.rule, Message.from_json(messages[row.key]), _CAUSE, problem.field)
        else:
            error = RowError(problem.rule, row_problems.KEY_IS_FREE(key=row.key), KEY_IS_FREE, problem.field)
        changes.restate(row, error)
    tx.rows.save(feed, changes)
    return sum(row.key not in messages for row in rows)


class _Rejecting(Resolution):
    repairs = False
    _contested: pl.Series | None = None  # the lines whose key another row holds, if we have looked ahead

    def look_ahead(self, batches: list[StagedBatch]) -> None:
        """Gives out the free keys in sorted order, and so passes over the index once and not once for each batch."""
        self._contested, lost = None, list[pl.Series]()
        if self._real or not batches[1:]:
            return
        read = [ORIGINAL + name for name in self._feed.columns_of(self._file.layout.columns).values()]
        cells = read if read and not self._feed.lines else None
        claims = pl.concat(
            _claims_in(self._feed, self._file, records, self.repairs).select(KEY, "file_id", LINE, "hash")
            for records in prefetched(packed.records(cells) for packed in prefetched(map(self.packed, batches)))
        )
        claims = sorted_by(claims, [KEY])
        is_first = pl.col(KEY).ne_missing(pl.col(KEY).shift())
        for some in claims.filter(is_first).iter_slices(_KEYS_IN_A_TRANSACTION):
            self._job.raise_if_stopped()
            with self._job.session.write(self._feed.name) as tx:
                lost.append(self._reserve(tx, some, expect_free=not any(map(len, lost))))
            durable("keys reserved")
        self._contested = pl.concat([*lost, claims.filter(~is_first)[LINE]])

    def _reserve(self, tx: Transaction, claims: pl.DataFrame, *, expect_free: bool) -> pl.Series:
        """Gives free keys to these claims, whose keys differ. Returns the lines of those that another row holds."""
        feed = self._feed.name
        if expect_free and tx.keys.try_to_add(feed, claims):
            return claims[LINE].clear()
        claims = claims.join(tx.keys.holders(feed, claims[KEY]), on=KEY, how="left")
        tx.keys.add(feed, claims.filter(pl.col("holder_file").is_null()))
        return claims.filter(~_IS_HOLDER)[LINE]

    def needs(self) -> pl.Expr:
        return pl.col(KEY).is_not_null() if self._contested is None else pl.col(LINE).is_in(self._contested.implode())

    def judge(self, tx: Transaction, keys: pl.DataFrame, records: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        if not len(claiming := records.filter(self.needs())):
            return super().judge(tx, keys, records)
        feed, changes = self._feed, RowChanges()
        claims = _with_earlier_names(
            tx, feed, self._file, claiming, _claims_in(feed, self._file, claiming, self.repairs)
        )
        known = tx.keys.holders(feed.name, claims[KEY])
        if self._real:
            with self._real.read() as real:
                claims = _with_earlier_names(real, feed, self._file, claiming, claims)
                known = pl.concat([known, real.keys.holders(feed.name, claims[KEY])]).unique(KEY, keep="first")
        lost = _decide(tx, feed.name, claims, known, changes)
        tx.rows.save(feed.name, changes)
        is_twin = (pl.col("holder_file") == pl.col("file_id")) | ~pl.struct(KEY, "hash").is_first_distinct()
        self.equal_rows += len(lost.filter("same").filter(is_twin))
        holder = pl.format("{}:{}", "holder_file", "holder_line").alias(SUPERSEDED_BY)
        problem = problem_json(feed.key[0], DUPLICATE, "error", _describe_duplicates(_IS_SAME_FILE), pl.lit(_CAUSE))
        rejected = claiming.join(lost.filter(same=False).select(LINE, problem=problem), on=LINE, maintain_order="left")
        problems = pl.concat_str(pl.lit("["), "problem", ("," + pl.col(PROBLEMS).str.slice(1)).fill_null("]"))
        return lost.filter("same").select(LINE, holder), rejected.with_columns(problems.alias(PROBLEMS)).drop("problem")


class _Repairing(_Rejecting):
    repairs = True


class FirstWins(Policy):
    """`reject`: a later row with the same key is REJECTED."""

    keeps_index = True
    resolution: type[_Rejecting] = _Rejecting

    def _claims_of(self, tx: Transaction, rows: list[StagedRow]) -> pl.DataFrame:
        frames = []
        for file in tx.files.by_id(row.file_id for row in rows).values():
            own = [row for row in rows if row.file_id == file.id]
            cells = [from_json(row.original) for row in own]
            columns = {ORIGINAL + name: [row.get(name) for row in cells] for name in file.layout.head_columns}
            if self.feed.lines:
                columns[ORIGINAL + DIGEST] = [row.get(DIGEST, "") for row in cells]
            columns |= {KEY: [row.key for row in own], LINE: [row.line for row in own]}
            claims = _claims_in(self.feed, file, records := pl.DataFrame(columns), self.resolution.repairs)
            frames.append(_with_earlier_names(tx, self.feed, file, records, claims))
        return pl.concat(frames).with_columns(overrides=False)

    def check_again(self, tx: Transaction, changes: RowChanges) -> None:
        feed = self.feed.name
        holders.release(tx, feed, [before for before, after in changes if before.key != after.key])
        if not (rows := changes.contending()):
            return
        claims = self._claims_of(tx, rows)
        lost = _decide(tx, feed, claims, tx.keys.holders(feed, claims[KEY]), changes)
        lost = lost.select("file_id", LINE, "holder_file", "holder_line", "same", _describe_duplicates(_IS_SAME_FILE))
        for *ids, same, message in lost.rows():
            row = changes.after[RowId(*ids[:2])]
            if same:
                changes.supersede(row, RowId(*ids[2:]))
            else:
                changes.reject(row, RowError(DUPLICATE, Message.from_json(message), _CAUSE, self.feed.key[0]))

    def take_effect(self, tx: Transaction, file: StagedFile) -> None:
        for page in open_before(tx, file) if self.resolution.repairs else ():
            holding, changes = holders.holders_of(tx, file.feed, (row.key for row in page)), RowChanges()
            for row in (row for row in page if row.status == RowStatus.ERROR and not row.may_be_in_target):
                if (holder := holding.get(row.key or "")) and holder.id.file_id == file.id:
                    changes.supersede(row, holder.id)
            tx.rows.save(file.feed, changes)

    def reclaim(self, tx: Transaction, keys: list[str]) -> None:
        """Gives each of these keys that is free back to the ERROR row that lost it to a file at the gate."""
        found = tx.rows.open_with_keys(self.feed.name, pl.Series(keys, dtype=pl.String))
        rows = {row.key: row for row in found if row.status == RowStatus.ERROR and not has_rule(APPROVAL, row.problems)}
        for key in rows.keys() - holders.holders_of(tx, self.feed.name, rows).keys() if rows else ():
            self.give_key(tx, rows[key])

    def give_key(self, tx: Transaction, row: StagedRow) -> None:
        holder = holders.Holder(row.id, self._claims_of(tx, [row])["hash"][0])
        holders.hand_over(tx, self.feed.name, {row.key or "": holder})


class Repair(FirstWins):
    """`repair`: as `reject`, but an equal row is SUPERSEDED, and a different one replaces a holder in error."""

    resolution = _Repairing
