"""SFTP servers that are no plain disk. These are AsyncSSH's, because its behaviour can be changed."""

import asyncio
import os
import threading

import asyncssh
import pytest
from bay import at_step, interrupted_at


class Login(asyncssh.SSHServer):
    def begin_auth(self, user):
        return False


@pytest.fixture
def serve(bay, stack):
    def start(server):
        async def listen():
            return await asyncssh.listen(
                "127.0.0.1", 0, server_factory=Login, server_host_keys=[key], sftp_factory=server
            )

        key, loop = asyncssh.generate_private_key("ssh-ed25519"), asyncio.new_event_loop()
        port = loop.run_until_complete(listen()).get_port()
        threading.Thread(target=loop.run_forever, daemon=True).start()
        stack.callback(loop.call_soon_threadsafe, loop.stop)
        return {"url": f"sftp://ann@127.0.0.1:{port}{bay.folder}/in", "host_key": key.get_fingerprint()}

    return start


class DownloadOnce(asyncssh.SFTPServer):
    def close(self, file):
        super().close(file)
        if "r" in file.mode and "+" not in file.mode:
            os.remove(file.name)  # noqa: PTH107


@pytest.mark.parametrize("after", ["move", "keep"])
def test_a_file_that_is_deleted_once_it_is_fetched_is_imported(bay, serve, after):
    bay.feed(source=serve(DownloadOnce) | {"after": after})
    assert (bay.take("1,Ann", "2,").exit_status, bay.sql()) == (3, [("1", "Ann")])
    assert bay.listing("in") == bay.listing(".loadbay/spool") == []


def test_its_download_outlasts_a_kill(bay, serve):
    bay.feed(source=serve(DownloadOnce))
    with interrupted_at("batch staged"):
        bay.take("1,Ann")
    assert bay.listing("in") == []
    assert (bay.project.run().exit_status, bay.sql()) == (0, [("1", "Ann")])


def test_its_download_is_on_disk_before_the_handle_is_closed(bay, serve):
    class Watching(asyncssh.SFTPServer):
        def close(self, file):
            seen.extend(path.read_text() for path in bay.folder.glob(".loadbay/spool/*"))
            super().close(file)

    seen = []
    bay.feed(source=serve(Watching))
    bay.take("1,Ann")
    assert seen == ["id,name\n1,Ann\n"]


def test_if_it_fails_it_can_be_imported_again(bay, serve):
    bay.feed(source=(source := serve(DownloadOnce)))
    assert bay.take("1,Ann", header="id,label").files[0].status == "FAILED"
    bay.feed({"id": {}, "name": {"from": "label"}}, source=source)
    assert (bay.cli("reimport", 1).status, bay.cli("run").status, bay.sql()) == (0, 0, [("1", "Ann")])


def test_a_rename_may_change_the_time(bay, serve):
    class Copying(asyncssh.SFTPServer):
        def rename(self, old, new):
            super().rename(old, new)
            os.utime(new, (1e9, 1e9))

    bay.feed(source=serve(Copying))
    assert (bay.take("1,Ann").exit_status, bay.sql()) == (0, [("1", "Ann")])


def test_folders_that_exist_need_no_right_to_make_any(bay, serve):
    class Restricted(asyncssh.SFTPServer):
        def mkdir(self, path, attrs):
            raise asyncssh.SFTPPermissionDenied("no")

    (bay.folder / "error").mkdir()
    bay.feed(source=serve(Restricted))
    assert (bay.take("1,").troubles, bay.listing("error")) == ([], ["f1.csv", "f1_error_TIME.csv"])


def test_a_file_that_is_given_back_again_and_again_is_a_trouble(bay):
    bay.feed()
    bay.drop("a.csv", "id,name\n1,Ann\n")
    statuses = []
    for number in range(3):
        with at_step("batch staged", lambda number=number: os.utime(next(bay.folder.glob("in/*")), (number, number))):
            statuses.append(bay.project.run().exit_status)
    assert statuses == [0, 0, 4] and "a.csv has changed each time" in bay.project.status()[0].trouble
    assert (bay.project.run().exit_status, bay.project.status()[0].trouble, bay.sql()) == (0, None, [("1", "Ann")])
