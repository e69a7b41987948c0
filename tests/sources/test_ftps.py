"""What is particular to FTPS, on vsftpd. The sources' contract has the rest."""

import pytest
from servers.process import free_port
from servers.relay import Relay
from servers.vsftpd import Vsftpd

from loadbay.sources import ftps


def test_implicit_tls(bay, stack, set_limits):
    server = stack.enter_context(Vsftpd(implicit_ssl="YES"))
    set_limits(implicit_ftps_port=server.port)
    bay.feed(source=server.source(bay.folder / "in"))
    assert (bay.take("1,Ann").exit_status, bay.sql()) == (0, [("1", "Ann")])


def test_a_cut_transfer_stages_nothing_and_is_made_again(bay, vsftpd, stack, monkeypatch):
    allowances, real = [100_000], ftps._Client.makepasv

    def through_a_relay(client):
        relay = stack.enter_context(Relay(real(client)[1]))
        relay.allowance = allowances[0]
        return "127.0.0.1", relay.port

    monkeypatch.setattr(ftps._Client, "makepasv", through_a_relay)
    bay.feed(source=vsftpd.source(bay.folder / "in"))
    assert bay.take(*(f"{number},Ann" for number in range(50_000))).exit_status == 4
    assert list(bay.project.rows()) == []
    allowances[0] = None
    assert (bay.project.run().exit_status, len(bay.sql()), len(bay.project.files())) == (0, 50_000, 1)


@pytest.mark.parametrize(
    ("old", "new", "status", "says"),
    [
        ("anonymous", "eve", 2, "source.password"),
        ("ftps:", "ftp:", 2, "unencrypted"),
        ("ca.pem", "no.pem", 2, "ca_file"),
    ],
)
def test_a_wrong_set_up_names_its_remedy(bay, vsftpd, old, new, status, says):
    bay.feed(source={name: value.replace(old, new) for name, value in vsftpd.source(bay.folder / "in").items()})
    run = bay.cli("run")
    assert run.status == status and says in run.err and "s3cret" not in run.err


def test_no_password_goes_to_a_server_that_is_unknown_or_has_no_tls(bay, vsftpd, stack):
    bay.feed(source=vsftpd.source(bay.folder / "in") | {"ca_file": ""})
    assert "is not trusted, so no credential was sent" in bay.cli("run").err
    bay.feed(source=stack.enter_context(Vsftpd(ssl_enable="NO")).source(bay.folder / "in"))
    assert "offers no TLS" in bay.cli("run").err
    bay.feed(source={"url": f"ftps://ann@127.0.0.1:{free_port()}/in"})
    assert bay.cli("run").status == 4
