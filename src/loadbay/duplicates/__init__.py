"""The policies for duplicates: what becomes of a row whose key has been seen before."""

from loadbay.duplicates import holders, order, snapshots
from loadbay.duplicates.first_wins import FirstWins, Repair, restate_rejected
from loadbay.duplicates.key_digest import key_reading
from loadbay.duplicates.key_form import (
    convert_first_read_keys,
    earlier_name,
    ends_of,
    keep_key_form,
    require_key_form,
    require_own_name,
)
from loadbay.duplicates.last_wins import LastWins
from loadbay.duplicates.occurrences import numbering_of
from loadbay.duplicates.policy import Policy, Resolution
from loadbay.settings import Feed

__all__ = [
    "Policy",
    "Resolution",
    "convert_first_read_keys",
    "earlier_name",
    "ends_of",
    "holders",
    "keep_key_form",
    "key_reading",
    "numbering_of",
    "order",
    "policy_named",
    "policy_of",
    "require_key_form",
    "require_own_name",
    "restate_rejected",
    "snapshots",
]

_POLICIES: dict[str | None, type[Policy]] = {None: Policy, "reject": FirstWins, "repair": Repair, "replace": LastWins}


def policy_named(on_duplicate: str | None) -> type[Policy]:
    """Gives the policy for a value of `on_duplicate`. None stands for a feed without a key."""
    return _POLICIES[on_duplicate]


def policy_of(feed: Feed) -> Policy:
    return policy_named(feed.on_duplicate if feed.key else None)(feed)
