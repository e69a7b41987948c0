from servers.postgresql import PASSWORD
from servers.process import Server, program


class Pgbouncer(Server):
    def __init__(self, postgresql, mode, pool_size):
        self._program, self._upstream = program("pgbouncer", "pgbouncer"), postgresql.port
        super().__init__()
        (self.folder / "users").write_text(f'"loadbay" "{PASSWORD}"\n')
        (self.folder / "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgresql.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {self.port}\nunix_socket_dir =\nauth_type = plain\nauth_file = users\n"
            f"pool_mode = {mode}\ndefault_pool_size = {pool_size}\n"
        )

    def start(self):
        self.spawn(self._program, "ini")

    def before(self, url):
        return url.replace(f":{self._upstream}/", f":{self.port}/")
