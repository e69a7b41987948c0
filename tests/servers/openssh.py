import getpass
from pathlib import Path

import asyncssh

from servers.process import IS_ROOT, Server, program


class Openssh(Server):
    """It has two host keys, takes one key of the current user, and lacks `posix-rename`."""

    user = None

    def __init__(self):
        self._sshd = program("sshd", "openssh-server")
        super().__init__()
        self.keys = {}
        for name, kind in {"ed25519": "ssh-ed25519", "rsa": "ssh-rsa", "client": "ssh-ed25519"}.items():
            key = self.keys[name] = asyncssh.generate_private_key(kind)
            key.write_private_key(self.folder / name)
            key.write_public_key(self.folder / f"{name}.pub")
            (self.folder / name).chmod(0o600)
        (self.folder / "config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {self.folder}/ed25519\nHostKey {self.folder}/rsa\n"
            f"AuthorizedKeysFile {self.folder}/client.pub\nPidFile none\nStrictModes no\nUsePAM no\n"
            "Subsystem sftp internal-sftp -P posix-rename\n"
        )

    def start(self):
        if IS_ROOT:
            Path("/run/sshd").mkdir(exist_ok=True)
        self.spawn(self._sshd, "-D", "-e", "-f", self.folder / "config")

    def source(self, folder, port=None):
        return {
            "url": f"sftp://{getpass.getuser()}@127.0.0.1:{port or self.port}{folder}",
            "private_key": str(self.folder / "client"),
            "host_key": self.keys["ed25519"].get_fingerprint(),
        }

    def logins(self):
        return (self.folder / "log").read_text().count("Accepted publickey")
