"""The settings of `[source]`: where files come from, and what goes back there."""

import re
from datetime import datetime
from typing import Literal, Self
from zoneinfo import ZoneInfo

import pydantic
from cronsim import CronSim, CronSimError
from pydantic import field_validator, model_validator

from loadbay.settings.base import OneOrMore, Regex, Seconds, Settings
from loadbay.settings.target import OAuth


class SourceSettings(Settings):
    url: str = pydantic.Field(min_length=1, repr=False)
    """A folder, `sftp://user@host:port/path`, `ftps://user@host/path`, `imaps://user@host/FOLDER` or `s3://bucket/prefix`."""
    pattern: str = "*"
    """A glob for the names to take, in any letter case."""
    name_pattern: Regex | None = None
    """A pattern for a file's name. Each named group, as in `'_(?P<region>\\w+)\\.csv'`, becomes a column."""
    after: Literal["move", "delete", "keep"] = "move"
    """What becomes of a file after its import. `delete` deletes only files that would go to `success`."""
    success: str = "../success"
    """The folder for files without open rows, relative to `url`."""
    error: str = "../error"
    """The folder for files that failed or have open rows, and for their error files, relative to `url`."""
    reply: str | None = pydantic.Field(default=None, min_length=1)
    """The folder, relative to `url`, in which the partner is told what became of each row. Default: no replies."""
    error_detail: Literal["partner", "full"] = "partner"
    """With `full`, error files and failure reasons have the team's messages. Set it if no partner reads the source."""
    row_ids: bool = True
    """Whether error files have the column `Row_Id`. Only a flat feed with a key can do without it."""
    move_after: Literal["staging", "delivery"] = "staging"
    """Whether a file is moved as soon as it is staged, or only once its rows are delivered."""
    delivery_timeout: Seconds = 24 * 3600
    """With `move_after = "delivery"`: how long a file waits for its rows to be delivered."""
    poll: Seconds | None = pydantic.Field(default=None, gt=0)
    """Under `--watch`: how often the source is looked at. Default: 2 s in a folder, otherwise 30 s."""
    settle: Seconds | None = None
    """How long a file's size and time must stay the same before it is taken.

    Default: 2 s in a folder, 30 s on SFTP and FTPS, otherwise none.
    """
    marker: str | None = None
    """The name of a second file that must exist before a file is taken, such as `{name}.done` or `{stem}.ok`."""
    sequence: Regex | None = None
    """A pattern whose one group is a file's number in its name, such as `'orders_(\\d+)'`. Files go in that order."""
    order: Literal["name", "modified"] | None = None
    """The order of files that are found together: by name, or by modification time.

    Default: by name, but under `replace` a file waits if it would overwrite a key from one that is over an hour newer.
    """
    expect_every: Seconds | None = pydantic.Field(default=None, gt=0)
    """Sends an alert when no file has come for this long."""
    expect: str | None = None
    """Instead of `expect_every`: when a file is due, as a cron line such as `"0 6 * * 1-5"`."""
    expect_timezone: str = "UTC"
    """The zone of `expect`, such as `Europe/Berlin`."""
    expect_grace: Seconds = 3600
    """How long after the time in `expect` a file may still come without being late."""
    timeout: Seconds = pydantic.Field(default=30, gt=0)
    """How long to wait for an answer from the server before it counts as away."""
    password: str | None = pydantic.Field(default=None, repr=False)
    """SFTP, FTPS and a mailbox: the user's password, best as `${NAME}`."""
    ca_file: str | None = None
    """FTPS and a mailbox: a PEM file with the authority of the server's certificate. Default: the system's."""
    senders: OneOrMore[str] = []
    """A mailbox: the addresses that may send, such as `*@partner.example`."""
    trusted_server: str | None = None
    """A mailbox: the name that your mail server puts in front of its `Authentication-Results`."""
    oauth: OAuth | None = None
    private_key: str | None = None
    """SFTP: the path of a key file."""
    passphrase: str | None = pydantic.Field(default=None, repr=False)
    """SFTP: unlocks `private_key`."""
    known_hosts: str | None = None
    """SFTP: the path of an OpenSSH file of host keys."""
    host_key: str | None = None
    """SFTP: the server's fingerprint (`SHA256:...`) or public key (`ssh-ed25519 AAAA...`)."""
    pgp_key: str | None = pydantic.Field(default=None, repr=False)
    """Our secret OpenPGP key: the path of its file, or `${NAME}` with its armoured text. Files must be encrypted."""
    pgp_passphrase: str | None = pydantic.Field(default=None, repr=False)
    """Unlocks `pgp_key`."""
    pgp_signer: str | None = None
    """The partner's public key, given like `pgp_key`. Error files and replies are encrypted for it.

    If `pgp_key` is set too, files must be signed with this key.
    """
    endpoint_url: str | None = None
    """S3: the address of a service other than AWS."""
    region: str | None = None
    """S3: the bucket's region, such as `eu-central-1`."""
    access_key_id: str | None = None
    """S3: the id of the access key. Default: the AWS SDK's own search for credentials."""
    secret_access_key: str | None = pydantic.Field(default=None, repr=False)
    """S3: the secret of the access key, best as `${NAME}`."""

    @model_validator(mode="after")
    def _has_one_schedule(self) -> Self:
        if self.expect is None:
            return self
        if self.expect_every:
            raise ValueError("set either `expect` or `expect_every`.")
        try:
            CronSim(self.expect, datetime.now(ZoneInfo(self.expect_timezone)))
        except CronSimError as error:
            raise ValueError(f'expect: {error}. Write a cron line, such as "0 6 * * 1-5".') from None
        except (KeyError, ValueError, OSError):
            raise ValueError('expect_timezone: there is no such zone. Write it like "Europe/Berlin".') from None
        return self

    @field_validator("marker")
    @classmethod
    def _names_its_file(cls, marker: str) -> str:
        if marker == "{name}" or "/" in marker or not ("{name}" in marker or "{stem}" in marker):
            raise ValueError('must be a file name made from {name} or {stem}, such as "{name}.done".')
        return marker

    @field_validator("sequence")
    @classmethod
    def _has_one_group(cls, pattern: str) -> str:
        try:
            groups = re.compile(pattern).groups
        except re.error as error:
            raise ValueError(f"not a usable regular expression: {error}") from None
        if groups != 1:
            raise ValueError("must have one group for the number, such as 'orders_(\\d+)'.")
        return pattern
