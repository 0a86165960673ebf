"""The commands, variables and health checks of deploy/compose.yaml, and its nginx.conf, without containers.

Each service gets a port of loopback in place of its own host.
"""

import re
import shlex
import signal
import subprocess
from contextlib import ExitStack

import pytest
import yaml

from cluster import PASSWORD, Nginx, Postgres, free_port
from command import ROOT, write_points
from operating import Operator, xor_job
from serving import ADMIN_TOKEN, BINARY, Server, wait_for

DEPLOY = ROOT / "deploy"
PORT = 4321


@pytest.fixture(scope="module")
def services():
    exported = {"POSTGRES_PASSWORD": PASSWORD, "REDPOLL_ADMIN_TOKEN": ADMIN_TOKEN}
    text = re.sub(
        r"\$\{(\w+):\?.*?}", lambda found: exported[found[1]], (DEPLOY / "compose.yaml").read_text()
    )
    return yaml.safe_load(text)["services"]


def is_healthy(service, port):
    kind, program, *arguments = service["healthcheck"]["test"]
    assert kind == "CMD"
    command = [BINARY if program == "redpoll" else program]
    command += [argument.replace(f"127.0.0.1:{PORT}", f"127.0.0.1:{port}") for argument in arguments]
    environment = service.get("environment", {}) | {"PGPORT": str(port)}
    return subprocess.run(command, env=environment, capture_output=True, check=False).returncode == 0


class ComposedReplica(Server):
    def __init__(self, name, service, folder, postgres):
        super().__init__(folder, cwd=folder)
        self.name, self.service, self.postgres, self.port = name, service, postgres, free_port()

    def command(self):
        line = self.service["command"].replace("@database/", f"@127.0.0.1:{self.postgres.port}/")
        assert f"--listen 0.0.0.0:{PORT} --allow-plain-http" in line
        return [BINARY, *shlex.split(line.replace(f"0.0.0.0:{PORT}", f"127.0.0.1:{self.port}"))]

    def environment(self):
        return self.service["environment"]


class ComposedNginx(Nginx):
    def configuration(self, group):
        config = (
            (DEPLOY / "nginx.conf").read_text().replace(f"listen {PORT};", f"listen 127.0.0.1:{self.port};")
        )
        for replica in group:
            config = config.replace(f"server {replica.name}:{PORT} ", f"server 127.0.0.1:{replica.port} ")
        # What the image keeps in the system's folders.
        kinds = ("client_body", "proxy", "fastcgi", "scgi", "uwsgi")
        folders = "".join(f" {kind}_temp_path {kind};" for kind in kinds)
        return "pid nginx.pid;\n" + config.replace("http {", "http {" + folders)


@pytest.fixture(scope="module")
def group(services, tmp_path_factory):
    """The replicas, on a database of their own, since its name is fixed."""
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres())
        database = services["database"]
        assert database["environment"] == {"POSTGRES_USER": "redpoll", "POSTGRES_PASSWORD": PASSWORD}
        assert is_healthy(database, postgres.port)
        names = services["front"]["depends_on"]
        yield [
            stack.enter_context(
                ComposedReplica(name, services[name], tmp_path_factory.mktemp(name), postgres)
            )
            for name in names
        ]


def test_a_job_finishes_through_the_front_while_either_replica_is_down(services, group, tmp_path):
    write_points(tmp_path / "points.csv", 40)
    assert services["front"]["ports"] == [f"127.0.0.1:{PORT}:{PORT}"]
    with ComposedNginx(group) as front:
        assert len(group) == 2
        for replica in group:
            assert is_healthy(replica.service, replica.port)
            token = front.job("submit", xor_job(tmp_path, replica.name, devices=""))["token"]
            (tmp_path / "token").write_text(token)
            replica.stop(signal.SIGKILL)
            assert not is_healthy(replica.service, replica.port)
            # nginx avoids the other for two seconds after it was last down.
            wait_for(lambda: is_healthy(services["front"], front.port))
            joining = ("--server", front.url, "--job", replica.name, "--token-file", "token")
            Operator(front, tmp_path).text("device", *joining, "--data", "points.csv")
            assert front.status(replica.name)["rounds"] == 3
            replica.start()


@pytest.mark.parametrize("kind", [ComposedNginx, Nginx])
def test_the_front_refuses_a_stranger_before_it_has_stored_the_body(group, kind):
    with kind(group if kind is ComposedNginx else [*group, group[0]]) as front:
        reply = front.request("POST", "/v1/admin/jobs", b"the start", headers={"Content-Length": str(2**30)})
        assert (reply.status, reply.reason) == (401, "unauthorized")


def test_the_front_limits_the_rate_of_an_address(group):
    front = ComposedNginx(group)
    front.config = front.config.replace("rate=1000r/s", "rate=1r/m").replace("burst=2000", "burst=2")
    with front:
        assert [front.request("GET", "/healthz").status for _ in range(4)] == [200, 200, 200, 429]
