"""Files that the real gpg has made."""

import gzip
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from servers.process import program, wait_for

CLEAR = b"id,name\n1,Annabel\n2,\nSecretive,Cy,x\n"
SIGNED = ["--sign", "-u", "partner"]


@pytest.fixture(scope="module")
def gpg():
    with tempfile.TemporaryDirectory() as home:

        def run(*arguments, data=b""):
            options = ["--homedir", home, "--batch", "--pinentry-mode", "loopback", "--trust-model", "always"]
            return subprocess.run(
                [program("gpg", "gnupg"), *options, *arguments], input=data, capture_output=True, check=True
            ).stdout

        Path(home, "gpg-agent.conf").write_text("s2k-count 65536\n")
        for name in ("loadbay", "partner", "stranger"):
            run("--passphrase", "open sesame" * (name == "loadbay"), "--quick-generate-key", name, "future-default")
        run.secret = run("--passphrase", "open sesame", "--armor", "--export-secret-keys", "loadbay").decode()
        yield run


@pytest.fixture
def feed(bay, gpg, monkeypatch):
    monkeypatch.setenv("OUR_KEY", gpg.secret)
    (bay.folder / "partner.gpg").write_bytes(gpg("--export", "partner"))
    keys = {"pgp_key": "${OUR_KEY}", "pgp_passphrase": "open sesame", "pgp_signer": "partner.gpg"}
    return lambda key="id", **source: bay.feed(
        key=key, source={name: value for name, value in (keys | source).items() if value}
    )


def sent_back(bay):
    return b"".join(path.read_bytes() for path in (bay.folder / "error").iterdir())


def test_a_signed_file_is_read_and_its_error_file_is_encrypted(bay, gpg, feed):
    feed()
    bay.drop("a.csv.gpg", gpg("-er", "loadbay", *SIGNED, data=gzip.compress(CLEAR)))
    bay.project.run()
    (path,) = (bay.folder / "error").glob("a_error_*.csv.pgp")
    errors = gpg("-d", data=path.read_bytes())
    assert b"Secretive" not in sent_back(bay) and b"Secretive" in errors
    bay.drop(
        path.name,
        gpg("-aer", "loadbay", *SIGNED, data=b"\r\n".join(errors.replace(b"2,,", b"2,Bob,").split(b"\r\n")[:2])),
    )
    assert bay.project.run().exit_status == 0 and bay.sql() == [("1", "Annabel"), ("2", "Bob")]


def test_without_a_signer_no_cell_goes_back_and_a_repeat_is_noticed(bay, gpg, feed):
    feed(key=None, pgp_signer=None)
    for name, data in {"a": CLEAR, "b": CLEAR, "c": b"Secretive,name\n"}.items():
        bay.drop(f"{name}.pgp", gpg("-er", "loadbay", "--sign", "-u", "stranger", data=data))
    first, again, other = bay.project.run().files
    assert (first.rows, again.status, other.status) == ({"COMPLETED": 1, "ERROR": 2}, "FAILED", "FAILED")
    assert b"Secretive" not in sent_back(bay) and b"3,name required" in sent_back(bay)


@pytest.mark.thorough
def test_a_file_that_cannot_be_trusted_releases_no_row(bay, gpg, feed):
    feed()
    large = CLEAR + b"".join(b"%d,x\n" % n for n in range(3, 50_000))
    whole = gpg("-er", "loadbay", "-z0", *SIGNED, data=large)
    files = {
        "not encrypted": CLEAR,
        "is not encrypted": gpg(*SIGNED, data=CLEAR),
        "not signed": gpg("-er", "loadbay", data=CLEAR),
        "and not with": gpg("-er", "loadbay", "--sign", "-u", "stranger", data=CLEAR),
        "signed with the key": gpg(
            "--passphrase", "open sesame", "-er", "loadbay", "--sign", "-u", "loadbay", data=CLEAR
        ),
        "another key": gpg("-er", "stranger", *SIGNED, data=CLEAR),
        "cut short": whole[:-30],
        "changed": whole[:9000] + bytes([whole[9000] ^ 1]) + whole[9001:],
        "not intact": gpg("-aer", "loadbay", *SIGNED, data=large)[:-200],
    }
    for name, data in files.items():
        bay.drop(name, data)
    assert [(f.name, f.reason) for f in bay.project.run().files if f.status != "FAILED" or f.name not in f.reason] == []
    assert len(bay.project.files()) == len(files) and bay.statuses() == {}


@pytest.mark.parametrize(
    "wrong",
    [{"pgp_passphrase": "wrong one"}, {"pgp_passphrase": None}, {"pgp_key": "partner.gpg"}, {"pgp_signer": "gone"}],
)
@pytest.mark.sampled
def test_files_wait_for_a_wrong_set_up(bay, gpg, feed, wrong):
    feed(**wrong)
    bay.drop("a.pgp", gpg("-er", "loadbay", *SIGNED, data=CLEAR))
    said = bay.cli("run")
    assert said.status == 2 and next(iter(wrong)) in said.err and "wrong one" not in said.err
    feed()
    assert bay.project.run().files[0].records == 3


def test_a_kill_leaves_no_clear_text_and_no_key(bay, gpg, feed, stack, monkeypatch):
    feed()
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    monkeypatch.setenv("TMPDIR", str(scratch))
    path = bay.drop("a.pgp", gpg("-er", "loadbay", *SIGNED, data=CLEAR + b"1,Annabel\n" * 500_000))
    process = bay.spawn("check", "test", path)
    wait_for(lambda: list(scratch.glob("*/private-keys-v1.d/*")))
    process.send_signal(signal.SIGKILL)
    wait_for(lambda: not list(scratch.iterdir()))
    assert process.wait() == -signal.SIGKILL


def test_a_reply_is_encrypted(bay, gpg, feed):
    feed(reply="../out")
    bay.drop("a.csv.gpg", gpg("-er", "loadbay", *SIGNED, data=b"id,name\nSecretive,Ann\n"))
    bay.project.run()
    (reply,) = (path.read_bytes() for path in (bay.folder / "out").glob("a_reply_*.csv.pgp"))
    assert b"Secretive" not in reply and b"2,Secretive,COMPLETED" in gpg("-d", data=reply)


@pytest.mark.parametrize("sign", [["--sign"], ["--sign", "-z0"], ["--sign", "--armor"], ["--clearsign"]], ids=str)
@pytest.mark.sampled
def test_a_file_that_was_signed_in_a_pass_of_its_own_is_read(bay, gpg, feed, sign):
    feed()
    for name in ("partner", "stranger"):
        bay.drop(name, gpg("-er", "loadbay", data=gpg(*sign, "-u", name, data=b"id,name\n1,Ann\n")))
    good, bad = bay.project.run().files
    assert good.rows == {"COMPLETED": 1} and "and not with `source.pgp_signer`" in bad.reason


def test_old_ways_of_openpgp_are_named_and_a_key_that_only_signs_gets_no_cell(bay, gpg, feed):
    gpg("--passphrase", "", "--quick-generate-key", "old", "rsa2048", "sign")
    (bay.folder / "partner.gpg").write_bytes(gpg("--export", "old"))
    feed()
    signed = ["-er", "loadbay", "--sign", "-u", "old"]
    bay.drop("a", gpg(*signed, "--rfc2440", "--cipher-algo", "3DES", data=CLEAR))
    bay.drop("b", gpg(*signed, "--digest-algo", "MD5", "--allow-weak-digest-algos", data=CLEAR))
    bay.drop("c", gpg(*signed, data=CLEAR))
    report = bay.project.run()
    assert "integrity code" in report.files[0].reason and "uses MD5" in report.files[1].reason
    assert not report.troubles and b"Secretive" not in sent_back(bay) and b"3,name required" in sent_back(bay)


@pytest.mark.thorough
def test_encrypted_file_is_decrypted_in_probe(bay, gpg, feed):
    feed()
    (bay.folder / "aborting_reader.py").write_text("import os\n\ndef read(_):\n    os.abort()\n")
    bay.edit("feeds/test.toml", "source =", 'format.call = "aborting_reader:read"\nsource =')
    report = bay.project.upload("test", "a.gpg", gpg("-er", "loadbay", *SIGNED, data=CLEAR))
    assert "SIGABRT" in report.files[0].reason
