import signal
import uuid

import psycopg

from servers.process import Server, program

PASSWORD = "pg-s3cret"


def query(url, sql, *parameters):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql, parameters or None)
        return cursor.fetchall() if cursor.description else None


class Postgresql(Server):
    def __init__(self, *settings):
        self._initdb, self._postgres = program("initdb", "postgresql"), program("postgres", "postgresql")
        super().__init__()
        self.databases = []
        self._settings = [f"port={self.port}", "listen_addresses=127.0.0.1", "unix_socket_directories=", *settings]
        (self.folder / "password").write_text(PASSWORD)
        options = ["--username=loadbay", "--pwfile=password", "--auth=password", "--encoding=UTF8", "--locale=C"]
        self.run(self._initdb, "--no-sync", *options, "data")

    def url(self, database="postgres"):
        return f"postgresql://loadbay:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self, template=None):
        like = f"TEMPLATE {template.rpartition('/')[2]}" if template else ""
        query(self.url(), f"CREATE DATABASE {(name := 'd' + uuid.uuid4().hex)} {like}")
        self.databases.append(self.url(name))
        return self.url(name)

    def drop_database(self, url):
        query(self.url(), f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")
        self.databases.remove(url)

    def drop_databases(self):
        for url in list(self.databases):
            self.drop_database(url)

    def start(self):
        self.spawn(self._postgres, "-D", "data", *(f"--{setting}" for setting in self._settings))

    def is_ready(self):
        try:
            return query(self.url(), "SELECT 1")
        except psycopg.OperationalError:
            return False

    def stop(self):
        """As in a crash: no checkpoint, and no word to the clients."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()
