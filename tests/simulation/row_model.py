"""A reference model of row statuses, without batches, indexes or transactions."""

from dataclasses import dataclass

OPEN = ("ERROR", "REJECTED")
UNSENT = (*OPEN, "READY")


@dataclass(eq=False)
class Row:
    file: int
    line: int
    original: tuple[str, str]
    key: str
    name: str
    status: str = "IMPORTED"
    superseded_by: str | None = None
    previous_holder: "Row | None" = None
    is_released: bool = False  # it was dismissed as if it had never come
    is_refused: bool = False
    is_erased: bool = False
    is_purged: bool = False

    @property
    def id(self):
        return f"{self.file}:{self.line}"

    @property
    def is_valid(self):
        return bool(self.key and self.name)


class RowModel:
    def __init__(self, policy):
        self.policy = policy
        self.rows = []
        self.holders = {}  # by key
        self.delivered = []
        self.withdrawn = set()
        self.has_note = False  # the feed has been edited to add the field `note`
        self.strips_hyphens = False  # the feed has been edited to strip hyphens from its key
        self.in_flight = None
        self.in_flight_values = None
        self.is_written = False

    def normalize_key(self, cell):
        return cell.replace("-", "") if self.strips_hyphens else cell

    def validate_row(self, row, *, is_manual=True):
        row.status = "READY" if row.is_valid else "ERROR"
        row.is_refused = False
        self.check_key(row, is_manual=is_manual)

    def check_key(self, row, *, is_manual=True):
        if not row.key or row.status not in ("READY", "ERROR"):
            return
        if self.policy == "replace":
            self.apply_last_wins(row, is_manual)
        else:
            self.apply_first_wins(row, is_manual)

    def apply_first_wins(self, row, is_manual):
        holder = self.holders.setdefault(row.key, row)
        if holder is row:
            return
        if self.policy == "repair" and row.original == holder.original:
            row.status = "SUPERSEDED"
        elif self.policy == "repair" and holder.status == "ERROR" and holder.file < row.file:
            holder.status = "SUPERSEDED"
            self.holders[row.key] = row
            row.previous_holder = holder if is_manual else None
        else:
            row.status = "REJECTED"

    def get_newer_rows(self, row):
        later_rows = self.rows[self.rows.index(row) + 1 :]
        valid_rows = [other for other in later_rows if other.key == row.key and other.is_valid]
        return [other for other in valid_rows if other.status not in ("SUPERSEDED", "DISMISSED")]

    def get_superseded_rows(self, row_ids):
        return [row for row in self.rows if row.status == "SUPERSEDED" and row.superseded_by in row_ids]

    def apply_last_wins(self, row, is_manual):
        if is_manual and any(row.is_valid or other.file > row.file for other in self.get_newer_rows(row)):
            row.status = "SUPERSEDED"
        elif row.is_valid:
            for older in self.rows[: self.rows.index(row)]:
                in_this_file = older.file == row.file and older.is_valid and older.status in UNSENT
                loses = in_this_file or (older.file < row.file and older.status in OPEN)
                if older.key == row.key and loses and older is not self.in_flight:
                    older.status = "SUPERSEDED"

    def release_key(self, row):
        """Release the key of `row`. It returns to an earlier holder that was dismissed and kept its key."""
        if self.holders.get(row.key) is row:
            del self.holders[row.key]
        earlier = row.previous_holder
        seen = {row}
        while earlier and earlier not in seen and (earlier.status == "SUPERSEDED" or earlier.is_released):
            seen.add(earlier)
            earlier = earlier.previous_holder
        if earlier and earlier not in seen and earlier.status == "DISMISSED" and earlier.key == row.key:
            self.holders.setdefault(row.key, earlier)

    def retract_rows(self, rows, displaced=()):
        """Dismiss `rows` as if they had never arrived, and validate the rows that they superseded again."""
        displaced = list(displaced)
        while rows:
            for row in rows:
                row.status = "DISMISSED"
                row.is_released = True
            for row in rows:
                self.release_key(row)
            superseded_rows = self.get_superseded_rows({row.id for row in rows})
            rows = [row for row in superseded_rows if row.file in self.withdrawn or row.is_erased]
            displaced += [row for row in superseded_rows if row not in rows]
        for row in sorted(displaced, key=self.rows.index):
            if row.is_purged:
                row.original = ("", "")
                row.name = ""
            row.status = "READY" if row.is_valid and not row.is_refused else "ERROR"
            self.check_key(row)
        return displaced

    def reinstate_superseded_rows(self, row, key):
        superseded_rows = [other for other in self.get_superseded_rows({row.id}) if other.key == key]
        retracted_rows = [other for other in superseded_rows if other.file in self.withdrawn or other.is_erased]
        self.retract_rows(retracted_rows, [other for other in superseded_rows if other not in retracted_rows])

    def withdraw(self, file):
        self.withdrawn.add(file)
        unsent_rows = [row for row in self.rows if row.file == file and row.status in UNSENT]
        self.retract_rows([row for row in unsent_rows if row is not self.in_flight])

    def may_accept(self, row):
        holder = self.holders.get(row.key)
        if not holder or holder.status == "DISMISSED":
            return True
        return holder.status != "COMPLETED" and holder is not self.in_flight and (row.is_valid or not holder.is_valid)

    def accept(self, row):
        if holder := self.holders.get(row.key):
            holder.status = "SUPERSEDED" if holder.status in UNSENT else holder.status
            self.holders[row.key] = row
            row.previous_holder = holder
        self.validate_row(row)

    def start_send(self, row, *, is_written):
        self.in_flight = row
        self.in_flight_values = self.get_target_row(row)
        self.is_written = is_written
        if is_written:
            self.delivered.append(self.in_flight_values)

    def get_target_row(self, row):
        return row.key, row.name, "new" if self.has_note else "old"

    def deliver(self):
        # An insert has receipts, which tell whether a send arrived. An upsert is repeated as it was recorded.
        if self.in_flight and (self.is_written or self.policy == "replace"):
            if not self.is_written:
                self.delivered.append(self.in_flight_values)
            self.in_flight.status = "COMPLETED"
        self.in_flight = None
        for file in sorted(self.withdrawn):
            self.withdraw(file)
        for row in (row for row in self.rows if row.status == "READY"):
            if row.name != "refused":
                row.status = "COMPLETED"
                self.delivered.append(self.get_target_row(row))
            else:
                row.is_refused = True
                row.status = "SUPERSEDED" if self.policy == "replace" and self.get_newer_rows(row) else "ERROR"

    def get_target_rows(self):
        if self.policy != "replace":
            return sorted(self.delivered)
        noted = {key for key, _, note in self.delivered if note == "new"}
        return sorted({key: (key, name, "new" if key in noted else "old") for key, name, _ in self.delivered}.values())
