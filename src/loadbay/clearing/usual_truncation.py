"""An approver's statement that a feed's snapshots usually lose their last keys. See `importing/truncation.py`."""

from loadbay.clearing.step import Step
from loadbay.errors import UsageError


def declare_truncation_usual(step: Step, file_id: int) -> None:
    """Stop holding the feed's later snapshots for lacking the last keys, as the file `file_id` does."""
    file = step.tx.files.get(file_id)
    if "missing_last_keys" not in file.reasons:
        raise UsageError(
            f"File {file.id} does not wait for lacking the last keys of the previous snapshot, so nothing can be "
            "declared usual. Approve it without `--usual`."
        )
    step.tx.feeds.note(file.feed, usual_truncation_file=file.id)
    step.tx.history.open("approve", step.label.author, "Missing last keys are usual for this feed", file.feed)
    step.notes.append(
        f"With this approval, snapshots of {file.feed} no longer wait for lacking the last keys of the previous one."
    )
