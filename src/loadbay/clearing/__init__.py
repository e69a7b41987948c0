"""The clearing process: people correct, retry and close rows. Every change is recorded, and can be undone."""

from loadbay.clearing import actions, gate
from loadbay.clearing.changeset import Clearing, Work
from loadbay.clearing.rekey import follow_key_reading
from loadbay.clearing.undo import undo
from loadbay.clearing.withdraw import finish_withdrawals, follow_gate, withdraw

__all__ = [
    "Clearing",
    "Work",
    "actions",
    "finish_withdrawals",
    "follow_gate",
    "follow_key_reading",
    "gate",
    "undo",
    "withdraw",
]
