"""One contract for a folder, SFTP, FTPS and S3. A mailbox moves whole mails, and has its own in test_imap.py."""

import os
import re
import time
import uuid
from contextlib import closing

import boto3
import pytest
from bay import at_step, interrupted_at
from botocore.client import BaseClient
from support import thorough

from loadbay.settings import load_feed
from loadbay.sources import open_source

pytestmark = pytest.mark.sampled

GOOD, BAD = "id,name\n1,Ann\n", "id,name\n2,\n"


class Folder:
    def __init__(self, bay, request):
        self._bay, self.settings = bay, {}

    def put(self, path, text):
        folder, name = path.split("/")
        self._bay.drop(name, text, folder)

    def files(self):
        paths = [path for name in ("in", "success", "error") for path in (self._bay.folder / name).glob("*")]
        return {f"{path.parent.name}/{path.name}": path.read_bytes().decode() for path in paths if path.is_file()}


class Sftp(Folder):
    def __init__(self, bay, request):
        self._bay, self.settings = bay, request.getfixturevalue("openssh").source(bay.folder / "in")


class Ftps(Folder):
    def __init__(self, bay, request):
        self._bay, self.settings = bay, request.getfixturevalue("vsftpd").source(bay.folder / "in")


class S3:
    def __init__(self, bay, request):
        login = {"endpoint_url": self.endpoint(request), "region": "us-east-1"}
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "s3-s3cret"}
        self._bucket = boto3.resource("s3", "us-east-1", endpoint_url=login["endpoint_url"], **keys).create_bucket(
            Bucket=uuid.uuid4().hex
        )
        self.settings = {"url": f"s3://{self._bucket.name}/in", **login, **{k[4:]: v for k, v in keys.items()}}

    def endpoint(self, request):
        return request.getfixturevalue("s3")

    def put(self, path, text):
        self._bucket.put_object(Key=path, Body=text.encode())

    def files(self):
        return {item.key: item.get()["Body"].read().decode() for item in self._bucket.objects.all()}


class Minio(S3):
    def endpoint(self, request):
        return request.getfixturevalue("minio").url


class SftpOverMinio(Minio):
    """Here a rename changes a file's time, and a folder is an empty object whose name ends in a slash."""

    def __init__(self, bay, request):
        super().__init__(bay, request)
        self.put("in/", "")
        self.settings = request.getfixturevalue("rclone").source(f"{self._bucket.name}/in")

    def files(self):
        return {name: text for name, text in super().files().items() if not name.endswith("/")}


@pytest.fixture(
    params=[Folder, Sftp, Ftps, S3, thorough(Minio), thorough(SftpOverMinio)], ids=lambda kind: kind.__name__
)
def inbox(request, bay):
    inbox = request.param(bay, request)
    inbox.feed = lambda **source: bay.feed(source=inbox.settings | source)
    inbox.names = lambda: sorted(re.sub(r"\d{14}", "TIME", name) for name in inbox.files())
    inbox.feed()
    return inbox


def test_files_go_to_success_or_error(bay, inbox):
    for name, text in {"a.csv": GOOD, "b.csv": BAD, "c.csv": ""}.items():
        inbox.put(f"in/{name}", text)
    assert bay.project.run().exit_status == 3
    assert inbox.names() == [
        *("error/b.csv", "error/b_error_TIME.csv", "error/c.csv", "error/c_error_TIME.txt", "success/a.csv")
    ]
    assert "no bytes" in next(text for name, text in inbox.files().items() if name.endswith(".txt"))


def test_listing_has_modification_time(bay, inbox):
    inbox.put("in/a.csv", GOOD)
    with closing(open_source(load_feed(bay.folder, "test"))) as source:
        (entry,) = source.list()
        assert source.has_modification_times
    assert entry.modified_at == pytest.approx(time.time(), abs=300)


def test_order_by_modification_time(bay, inbox):
    bay.feed(source=inbox.settings | {"order": "modified"}, on_duplicate="replace")
    inbox.put("in/prices_31.12.2026.csv", "id,name\n1,Old\n")
    if isinstance(inbox, S3):
        time.sleep(1.1)  # an object's time cannot be set, and has whole seconds
    else:
        os.utime(bay.folder / "in/prices_31.12.2026.csv", (time.time() - 60,) * 2)
    inbox.put("in/prices_01.01.2027.csv", "id,name\n1,New\n")
    assert bay.project.run().exit_status == 0
    assert bay.sql() == [("1", "New")]


def test_only_finished_files_that_match_are_taken(bay, inbox):
    inbox.feed(pattern="a*")
    left = ["in/.a.csv", "in/a.csv.filepart", "in/a.csv.part", "in/a.tmp", "in/b.csv"]
    for path in [*left, "in/A.CSV"]:
        inbox.put(path, GOOD)
    bay.project.run()
    assert inbox.names() == [*left, "success/A.CSV"]


def test_files_of_one_poll_go_by_name(bay, inbox):
    inbox.put("in/inv_2.csv", "id,name\n7,Second\n")
    inbox.put("in/inv_1.csv", "id,name\n7,First\n")
    bay.project.run()
    assert bay.sql() == [("7", "First")]


def test_a_name_comes_again_and_a_move_never_overwrites(bay, inbox):
    texts = [f"id,name\n{number},Ann\n" for number in range(3)]
    for text in texts:
        inbox.put("in/a.csv", text)
        assert bay.project.run().exit_status == 0
    assert sorted(inbox.files().values()) == texts
    assert all(name.startswith("success/a") for name in inbox.files())
    assert len(bay.sql()) == 3


def test_a_marker_releases_its_file_and_leaves_with_it(bay, inbox):
    inbox.feed(marker="{name}.done", settle="1h")
    inbox.put("in/a.csv", GOOD)
    assert bay.project.run().files == []
    inbox.put("in/a.csv.done", "")
    assert bay.project.run().exit_status == 0
    assert inbox.names() == ["success/a.csv", "success/a.csv.done"]


def test_delete_spares_a_file_with_open_rows(bay, inbox):
    inbox.feed(after="delete")
    inbox.put("in/a.csv", GOOD)
    inbox.put("in/b.csv", BAD)
    bay.project.run()
    assert inbox.names() == ["error/b.csv", "error/b_error_TIME.csv"]


def test_keep_writes_nothing_and_takes_each_version_once(bay, inbox):
    inbox.feed(after="keep")
    inbox.put("in/a.csv", BAD)
    assert [len(bay.project.run().files) for _ in range(2)] == [1, 0]
    inbox.put("in/a.csv", GOOD)
    assert [len(bay.project.run().files) for _ in range(2)] == [1, 0]
    assert inbox.files() == {"in/a.csv": GOOD}


def test_a_replacement_is_never_moved_unread(bay, inbox):
    inbox.put("in/a.csv", GOOD)
    with at_step("file staged", lambda: inbox.put("in/a.csv", "id,name\n2,Bobby\n")):
        bay.project.run()
    bay.project.run()
    assert bay.sql() == [("1", "Ann"), ("2", "Bobby")]


@pytest.mark.parametrize("step", ["file recorded", "file staged", "error file written", "file moved"])
def test_an_interrupted_run_is_finished_without_a_second_import(bay, inbox, step):
    inbox.put("in/a.csv", GOOD + "2,\n")
    with interrupted_at(step):
        bay.project.run()
    bay.project.run()
    assert [file.rows for file in bay.project.files()] == [{"COMPLETED": 1, "ERROR": 1}]
    assert inbox.names() == ["error/a.csv", "error/a_error_TIME.csv"]


def test_a_failed_file_is_read_again_from_the_error_folder(bay, inbox):
    inbox.put("in/a.csv", "id,label\n1,Ann\n")
    assert bay.project.run().files[0].status == "FAILED"
    bay.feed({"id": {}, "name": {"from": "label"}}, source=inbox.settings)
    assert bay.cli("reimport", "a.csv").status == 0
    assert (inbox.names(), bay.statuses()) == (["success/a.csv"], {"1:2": "READY"})


def test_odd_names(bay, inbox):
    names = ["ä ö 山.csv", "%41 #?*[x].csv", "-rf $(x).csv", "x" * 240 + ".csv"]
    for number, name in enumerate(names):
        inbox.put(f"in/{name}", f"id,name\n{number},\n")
    assert bay.project.run().troubles == []
    assert sorted(file.name for file in bay.project.files()) == sorted(names)
    assert len([name for name in inbox.files() if name.startswith("error/")]) == 8 == len(inbox.files())


def test_a_missing_inbox_is_a_wrong_set_up(bay, inbox):
    inbox.feed(url=inbox.settings.get("url", "in").replace("/in", "x/in") + "x")
    run = bay.cli("run")
    assert run.status == 2 and "source.url" in run.err


def test_files_that_were_kept_are_only_moved_once_the_feed_moves(bay, inbox):
    inbox.feed(after="keep")
    inbox.put("in/a.csv", GOOD)
    bay.project.run()
    inbox.feed(after="move")
    assert bay.project.run().exit_status == 0
    assert (inbox.names(), len(bay.project.files()), bay.sql()) == (["success/a.csv"], 1, [("1", "Ann")])


@pytest.mark.parametrize("inbox", [Folder, Sftp, Ftps], indirect=True)
@pytest.mark.parametrize("setting", ["success", "error"])
def test_a_link_to_the_inbox_is_a_wrong_set_up(bay, inbox, setting):
    (bay.folder / setting).symlink_to("in")
    report = bay.take("1,Ann")
    assert report.exit_status == 2 and f"source.{setting}" in report.troubles[0].message and not bay.project.files()


@pytest.mark.parametrize("inbox", [thorough(SftpOverMinio)], indirect=True)
def test_a_rename_that_changes_the_time(bay, inbox):
    inbox.put("in/a.csv", GOOD)
    time.sleep(1.1)
    assert (bay.project.run().exit_status, bay.sql()) == (0, [("1", "Ann")])


@pytest.mark.parametrize("inbox", [S3, thorough(Minio)], indirect=True)
def test_a_large_object_keeps_its_tags(bay, inbox):
    bucket = inbox._bucket
    bucket.put_object(Key="in/a.csv", Body=b"x" * 10**7, Tagging="partner=acme", Metadata={"sent": "today"})
    bay.project.run()
    tags = bucket.meta.client.get_object_tagging(Bucket=bucket.name, Key="error/a.csv")["TagSet"]
    assert (tags, bucket.Object("error/a.csv").metadata) == ([{"Key": "partner", "Value": "acme"}], {"sent": "today"})


@pytest.mark.parametrize("inbox", [S3], indirect=True)
def test_an_object_keeps_its_own_key_of_encryption(bay, inbox):
    inbox._bucket.put_object(Key="in/a.csv", Body=GOOD.encode(), ServerSideEncryption="aws:kms", SSEKMSKeyId="theirs")
    bay.project.run()
    assert inbox._bucket.Object("success/a.csv").ssekms_key_id == "theirs"


@pytest.mark.parametrize("call", ["CopyObject", "DeleteObject"])
@pytest.mark.parametrize("inbox", [S3, thorough(Minio)], indirect=True)
def test_an_object_that_is_replaced_during_its_move_is_not_lost(bay, inbox, monkeypatch, call):
    if call == "DeleteObject" and isinstance(inbox, Minio):
        call = "CopyObject"  # MinIO ignores the condition of a delete
    pending, real = ["id,name\n9,Zoe\n"], BaseClient._make_api_call

    def replacing(self, name, arguments):
        if name == call and pending:
            inbox.put("in/a.csv", pending.pop())
        return real(self, name, arguments)

    inbox.put("in/a.csv", GOOD)
    monkeypatch.setattr(BaseClient, "_make_api_call", replacing)
    assert not bay.project.run().troubles and not bay.project.run().troubles
    assert ("9", "Zoe") in bay.sql() and not any(name.startswith("in/") for name in inbox.names())
