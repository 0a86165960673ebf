"""A real NVIDIA FLARE edge server on loopback: a root, one leaf and the HTTP proxy.

    with FlareServer(folder) as flare:
        flare.submit("xor", SOURCE, payload="executorch", input_shape=(1, 2), devices=2, rounds=2)
        ...  # point devices at flare.url

It takes up to a minute and about 2 GB. A round starts only once `devices` ids have asked for a task, and it
hangs on a selected id that never reports. Run as a script, this file is the proxy or the submitter.
"""

import contextlib
import ipaddress
import json
import os
import re
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import psutil

ADMIN = "admin@example.com"
KIT = Path("workspace/edge/prod_00")
TIMEOUT = 300  # seconds
DEVICE_MODEL = """
from nvflare.edge.models.model import DeviceModel

class NetWithLoss(DeviceModel):
    def __init__(self):
        super().__init__(Net())
"""


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in held]


def project(root_port, leaf_port):
    """The sites are listed one by one, since FLARE's shorthand makes at least four leaves."""
    builders = "nvflare.lighter.impl"
    leaf = {"listening_host": "localhost", "edge_service_port": leaf_port}
    return {
        "api_version": 3,
        "name": "edge",
        "description": "one root, one leaf",
        "participants": [
            {"name": "localhost", "type": "server", "org": "test", "fed_learn_port": root_port},
            {"name": "leaf", "type": "client", "org": "test", **leaf},
            {"name": ADMIN, "type": "admin", "org": "test", "role": "project_admin"},
        ],
        "builders": [
            {"path": f"{builders}.workspace.WorkspaceBuilder"},
            # Without this folder, devices get no config.
            {"path": f"{builders}.static_file.StaticFileBuilder", "args": {"config_folder": "config"}},
            {"path": f"{builders}.cert.CertBuilder"},
            {"path": f"{builders}.edge.EdgeBuilder"},
        ],
    }


def substitute(path, pattern, replacement):
    changed, count = re.subn(pattern, lambda _: replacement, path.read_text())
    assert count > 0, f"{path} no longer has {pattern}"
    path.write_text(changed)


class FlareServer:
    def __init__(self, folder: Path) -> None:
        self.folder = Path(folder).resolve()
        self.root_port, self.leaf_port, self.port = free_ports(3)
        self.url = f"http://127.0.0.1:{self.port}"
        self.started = []
        # FLARE's scripts call the python3 that is on the PATH.
        self.environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def __enter__(self) -> "FlareServer":
        self.provision()
        try:
            for name, site in [("root", "localhost"), ("leaf", "leaf")]:
                self.spawn(name, "bash", self.folder / KIT / site / "startup/sub_start.sh", "--once")
            self.spawn("proxy", sys.executable, __file__, "proxy", self.port)
            ports = {self.root_port, self.leaf_port, self.port}
            self.wait_until(lambda: ports <= self.listening_ports(), "its ports to open")
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def provision(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "project.yml").write_text(json.dumps(project(self.root_port, self.leaf_port)))
        self.run("nvflare", "provision", "-p", "project.yml", "-w", "workspace")
        kit = self.folder / KIT
        substitute(kit / "leaf/local/edge__p_resources.json", r"0\.0\.0\.0", "127.0.0.1")
        substitute(kit / "localhost/local/resources.json.default", "/[a-z]*/nvflare", f"{self.folder}/store")
        leaves = {"leaf": {"host": "localhost", "port": self.leaf_port}}
        (self.folder / "leaves.json").write_text(json.dumps(leaves))

    def submit(
        self, name: str, source: str, payload: str, input_shape: tuple[int, ...], devices: int, rounds: int
    ) -> str:
        """Starts a synchronous job and returns its id. `source` defines `Net`, a module with no arguments."""
        (self.folder / f"{name}_model.py").write_text(source + DEVICE_MODEL)
        self.run(
            sys.executable, __file__, "submit", json.dumps([name, payload, input_shape, devices, rounds])
        )
        return self.wait_until(lambda: self.job_id(name), f"the job {name}")

    def job_id(self, name):
        """Asking this makes no device known to the job."""
        question = json.dumps({"job_name": name, "capabilities": {"methods": ["edge"]}}).encode()
        headers = {"X-Flare-Device-ID": "probe", "Content-Type": "application/json"}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(urllib.request.Request(f"{self.url}/job", question, headers), timeout=60) as reply:
            return json.load(reply).get("job_id")

    def versions_made(self) -> int:
        """The only proof that results were used, since FLARE says OK to those that it discards too."""
        return (self.folder / "root.log").read_text(errors="replace").count("generated new model version")

    def processes(self) -> list[psutil.Process]:
        found = []
        for started in self.started:
            with contextlib.suppress(psutil.NoSuchProcess):
                parent = psutil.Process(started.pid)
                found += [parent, *parent.children(recursive=True)]
        return found

    def listening_ports(self):
        endpoints = []
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                endpoints += [
                    one.laddr for one in process.net_connections() if one.status == psutil.CONN_LISTEN
                ]
        for endpoint in endpoints:
            address = ipaddress.ip_address(endpoint.ip.removeprefix("::ffff:"))
            assert address.is_loopback, f"FLARE listens beyond loopback, on {endpoint}"
        return {endpoint.port for endpoint in endpoints}

    def wait_until(self, outcome, what):
        deadline = time.monotonic() + TIMEOUT
        while not (found := outcome()):
            self.listening_ports()
            alive = all(started.poll() is None for started in self.started)
            assert alive and time.monotonic() < deadline, f"FLARE failed before {what}; see {self.folder}"
            time.sleep(0.5)
        return found

    def run(self, *command):
        done = subprocess.run(
            command, cwd=self.folder, env=self.environment, capture_output=True, text=True, timeout=TIMEOUT
        )
        assert done.returncode == 0, done.stdout + done.stderr

    def spawn(self, name, *command):
        with open(self.folder / f"{name}.log", "w") as log:
            settings = {"cwd": self.folder, "env": self.environment, "stdout": log, "stderr": log}
            self.started.append(subprocess.Popen(list(map(str, command)), **settings))

    def stop(self):
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        while self.started:
            self.started.pop().wait()


def run_proxy(port):
    """FLARE's own command for this listens on every interface."""
    from nvflare.edge.web.views.feg_views import api_query
    from nvflare.edge.web.web_server import run_server

    api_query.set_lcp_mapping("leaves.json")
    api_query.set_ca_cert(str(KIT / "leaf/startup/rootCA.pem"))
    api_query.start()
    run_server("127.0.0.1", port)


def run_submitter(name, payload, input_shape, devices, rounds):
    from nvflare.edge.tools import edge_fed_buff_recipe as recipes
    from nvflare.edge.tools.et_fed_buff_recipe import ETFedBuffRecipe
    from nvflare.recipe.prod_env import ProdEnv

    sys.path.insert(0, os.getcwd())
    module = __import__(f"{name}_model")
    settings = {
        "job_name": name,
        "model_manager_config": recipes.ModelManagerConfig(
            max_model_version=rounds + 1, num_updates_for_model=devices, global_lr=1.0
        ),
        "device_manager_config": recipes.DeviceManagerConfig(
            device_selection_size=devices, min_hole_to_fill=devices
        ),
    }
    if payload == "weights":
        recipe = recipes.EdgeFedBuffRecipe(model=module.Net(), **settings)
    else:
        recipe = ETFedBuffRecipe(
            device_model=module.NetWithLoss(),
            input_shape=tuple(input_shape),
            output_shape=tuple(input_shape[:1]),
            device_training_params={"epoch": 3, "lr": 0.1, "batch_size": input_shape[0]},
            **settings,
        )
    recipe.execute(ProdEnv(str((KIT / ADMIN).resolve()), username=ADMIN))


if __name__ == "__main__":
    if sys.argv[1] == "proxy":
        run_proxy(int(sys.argv[2]))
    else:
        run_submitter(*json.loads(sys.argv[2]))
