"""Host keys, logins, and servers that fail."""

import asyncio
import threading

import asyncssh
import pytest
from bay import at_step
from servers.relay import Relay

BIG = "id,name\n" + "".join(f"{number},{'x' * 100}\n" for number in range(3000))


def without(settings, name):
    return {key: value for key, value in settings.items() if key != name}


@pytest.mark.parametrize("host_key", [None, "SHA256:" + "A" * 43])
def test_an_unknown_host_key_is_refused_before_any_credential(bay, openssh, host_key):
    source = without(openssh.source(bay.folder / "in"), "host_key")
    bay.feed(source=source | ({"host_key": host_key} if host_key else {}))
    logins, run = openssh.logins(), bay.cli("run")
    assert run.status == 2 and openssh.keys["ed25519"].get_fingerprint() in run.err
    assert openssh.logins() == logins


@pytest.mark.parametrize("way", ["known_hosts", "fingerprint", "public key"])
def test_any_one_of_the_servers_keys_will_do(bay, openssh, way):
    key = openssh.keys["rsa"]
    (bay.folder / "hosts").write_text(f"[127.0.0.1]:{openssh.port} {key.export_public_key().decode()}")
    trust = {
        "known_hosts": {"known_hosts": "hosts"},
        "fingerprint": {"host_key": key.get_fingerprint()},
        "public key": {"host_key": key.export_public_key().decode()},
    }
    bay.feed(source=without(openssh.source(bay.folder / "in"), "host_key") | trust[way])
    assert bay.take("1,Ann").files[0].status == "SUCCESS"


def test_a_key_with_a_passphrase(bay, openssh, monkeypatch):
    openssh.keys["client"].write_private_key(bay.folder / "key", "pkcs8-pem", "open sesame")
    source = openssh.source(bay.folder / "in") | {"private_key": "key"}
    bay.feed(source=source)
    assert "`source.passphrase`" in bay.take("1,Ann").troubles[0].message
    monkeypatch.setenv("PHRASE", "open sesame")
    bay.feed(source=source | {"passphrase": "${PHRASE}"})
    assert bay.project.run().files[0].status == "SUCCESS"


def test_a_password(bay, monkeypatch):
    """OpenSSH checks passwords only against the machine's own accounts, so this server is AsyncSSH's."""

    class Login(asyncssh.SSHServer):
        def password_auth_supported(self):
            return True

        def validate_password(self, user, password):
            return password == "p@ss/word"

    async def listen():
        return await asyncssh.listen("127.0.0.1", 0, server_factory=Login, server_host_keys=[key], sftp_factory=True)

    key, loop = asyncssh.generate_private_key("ssh-ed25519"), asyncio.new_event_loop()
    port = loop.run_until_complete(listen()).get_port()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    bay.feed(
        source={"url": f"sftp://ann:${{SECRET}}@127.0.0.1:{port}{bay.folder}/in", "host_key": key.get_fingerprint()}
    )
    bay.drop("a.csv", "id,name\n1,Ann\n")
    monkeypatch.setenv("SECRET", "wrong-word")
    refused = bay.cli("run")
    assert refused.status == 2 and "refused the login of ann" in refused.err and "wrong-word" not in refused.err
    monkeypatch.setenv("SECRET", "p@ss/word")
    assert (bay.cli("run").status, bay.sql()) == (0, [("1", "Ann")])
    loop.call_soon_threadsafe(loop.stop)


@pytest.mark.parametrize("stalls", [False, True], ids=["dies", "falls silent"])
def test_a_server_that_fails_in_mid_download(bay, openssh, stack, stalls):
    relay = stack.enter_context(Relay(openssh.port))
    bay.feed(source=openssh.source(bay.folder / "in", relay.port) | {"timeout": 3})
    bay.feed(name="zother", source={"url": "other"}, target=None)
    bay.drop("a.csv", BIG)
    bay.drop("b.csv", "id,name\n1,Ann\n", "other")
    relay.allowance, relay.stalls = 100_000, stalls
    assert bay.project.run().exit_status == 4
    assert (bay.statuses(feed="test"), len(bay.statuses(feed="zother"))) == ({}, 1)
    relay.allowance = None
    assert bay.project.run().exit_status == 0
    assert [file.rows for file in bay.project.files(feed="test")] == [{"COMPLETED": 3000}]


def test_a_server_that_dies_during_a_move(bay, openssh, stack):
    relay = stack.enter_context(Relay(openssh.port))
    bay.feed(source=openssh.source(bay.folder / "in", relay.port))
    with at_step("error file written", lambda: setattr(relay, "allowance", 150)):
        assert bay.take("1,Ann", "2,").exit_status == 4
    relay.allowance = None
    assert bay.project.run().troubles == []
    assert (bay.listing("in"), bay.listing("error")) == ([], ["f1.csv", "f1_error_TIME.csv"])
    assert [file.rows for file in bay.project.files()] == [{"COMPLETED": 1, "ERROR": 1}]


def test_many_files_share_one_connection(bay, openssh):
    bay.feed(source=openssh.source(bay.folder / "in") | {"move_after": "delivery"})
    for number in range(10):
        bay.drop(f"{number}.csv", f"id,name\n{number},Ann\n")
    logins = openssh.logins()
    assert len(bay.project.run().files) == 10
    assert openssh.logins() == logins + 1
