"""Real PostgreSQL, replicas and nginx on loopback."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from command import ROOT
from serving import Server, wait_for

PASSWORD = "hush-hush"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def psql(url, sql, check=True):
    done = subprocess.run(["psql", "-XAtq", url, "-c", sql], capture_output=True, text=True, check=False)
    assert done.returncode == 0 or not check, done.stderr
    return done.stdout.strip()


class Postgres:
    """Use it in a `with`."""

    def __init__(self, settings=""):
        self.port, self.numbers, self.settings = free_port(), itertools.count(), settings

    def url(self, database="redpoll"):
        return f"postgresql://redpoll:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"state{next(self.numbers)}"
        psql(self.url(), f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        with (self.folder / "log").open("ab") as log:
            command = [ROOT / "tests" / "support" / "postgres", self.folder, str(self.port)]
            self.process = subprocess.Popen(command, stderr=log)
        wait_for(lambda: self.process.poll() is not None or psql(self.url(), "SELECT 1", check=False), 120)
        assert self.process.poll() is None, (self.folder / "log").read_text()

    def stop(self, how=signal.SIGQUIT):
        """By default as in a crash."""
        self.process.send_signal(how)
        self.process.wait(60)

    def cpu(self):
        """Seconds, with those of its processes that have ended."""
        main = psutil.Process(self.process.pid)
        seconds = sum(main.cpu_times()[:4])
        for child in main.children():
            with suppress(psutil.NoSuchProcess):
                seconds += sum(child.cpu_times()[:2])
        return seconds

    def __enter__(self):
        # Not among pytest's folders, which only their owner may enter.
        self.folder = Path(tempfile.mkdtemp())
        self.start()
        if self.settings:
            self.stop()
            with (self.folder / "data" / "postgresql.conf").open("a") as configuration:
                configuration.write(self.settings)
            self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)


class Replica(Server):
    def __init__(self, folder, state, *arguments, **options):
        folder = Path(tempfile.mkdtemp(dir=folder))
        super().__init__(folder, *arguments, "--files", folder / "files", **options)
        self.state, self.files = state, folder / "files"

    def is_healthy(self):
        return self.request("GET", "/healthz").status == 200


@contextmanager
def replicas(folder, count, state, *arguments):
    with ExitStack() as stack:
        yield [stack.enter_context(Replica(folder, state, *arguments)) for _ in range(count)]


class RoundRobin(Server):
    """Each request goes to the next replica."""

    def __init__(self, group):
        self.group, self.admin_token = itertools.cycle(group), group[0].admin_token

    def connect(self):
        return next(self.group).connect()


class Nginx(Server):
    """Before a group of replicas, by default with the example's configuration and a shorter timeout."""

    def __init__(self, group):
        self.port, self.admin_token, self.tls = free_port(), group[0].admin_token, None
        self.url = f"http://127.0.0.1:{self.port}"
        self.config = self.configuration(group)

    def configuration(self, group):
        config = (ROOT / "examples" / "replicas" / "nginx.conf").read_text()
        ports = {4321: self.port} | {4331 + number: replica.port for number, replica in enumerate(group)}
        for written, port in ports.items():
            config = config.replace(f":{written};", f":{port};").replace(f":{written} ", f":{port} ")
        return config.replace("proxy_read_timeout 15s", "proxy_read_timeout 2s")

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp())
        self.folder.chmod(0o755)
        (self.folder / "nginx.conf").write_text(self.config)
        options = ["-p", self.folder, "-c", "nginx.conf", "-e", "error.log", "-g", "daemon off;"]
        self.process = subprocess.Popen(["/usr/sbin/nginx", *options])
        wait_for(lambda: (self.folder / "nginx.pid").exists())
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)


class PgBouncer:
    """In transaction mode, with so many sessions for all of its clients."""

    def __init__(self, postgres, url, sessions):
        self.port, name = free_port(), url.rpartition("/")[2]
        self.url = url.replace(f":{postgres.port}/", f":{self.port}/")
        self.config = (
            f"[databases]\n{name} = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n"
            f"default_pool_size = {sessions}\n"
        )

    def start(self):
        command = [
            "/usr/sbin/pgbouncer",
            "--quiet",
            *["--user=nobody"] * (os.geteuid() == 0),
            "pgbouncer.ini",
        ]
        self.process = subprocess.Popen(command, cwd=self.folder)
        wait_for(lambda: self.process.poll() is not None or psql(self.url, "SELECT 1", check=False))
        assert self.process.poll() is None

    def restart(self):
        self.process.kill()
        self.process.wait()
        self.start()

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp())
        self.folder.chmod(0o755)
        (self.folder / "pgbouncer.ini").write_text(self.config)
        (self.folder / "users").write_text(f'"redpoll" "{PASSWORD}"\n')
        self.start()
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder)
