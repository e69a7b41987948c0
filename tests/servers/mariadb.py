import uuid

import pymysql

from servers.process import Server, from_conda, program


class Mariadb(Server):
    tuning = ("--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=0")

    def start(self):
        install, server = program("mariadb-install-db", "mariadb-server"), program("mariadbd", "mariadb-server")
        options = ["--no-defaults", f"--datadir={self.folder}/data", *self.tuning]
        self.run(install, *options, "--auth-root-authentication-method=normal", "--skip-test-db")
        # A lax mode, as old installations have it.
        self.spawn(
            server, *options, "--sql-mode=", f"--port={self.port}", "--bind-address=127.0.0.1", "--socket=socket"
        )

    def connect(self, database=None):
        return pymysql.connect(host="127.0.0.1", port=self.port, user="root", database=database, autocommit=True)

    def new_database(self):
        with self.connect() as connection:
            connection.cursor().execute(f"CREATE DATABASE {(name := 'd' + uuid.uuid4().hex)}")
        return name


class Mysql(Mariadb):
    def start(self):
        server = from_conda("mysqld", "mysql-server")
        options = ["--no-defaults", f"--datadir={self.folder}/data", "--innodb-redo-log-capacity=8M", "--skip-log-bin"]
        self.run(server, *options, "--initialize-insecure")
        listening = [f"--port={self.port}", "--bind-address=127.0.0.1", "--socket=socket", "--mysqlx=OFF"]
        self.spawn(server, *options, *listening, "--sql-mode=", "--innodb-flush-log-at-trx-commit=0")
