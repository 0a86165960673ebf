"""One masked job with a device of each language and platform. scripts/swift runs this."""

import json
import re
import sys

import numpy as np

from browser import LIBRARY
from command import KOTLIN_CLASSES, ROOT
from mixed_job import c_app, check_masked_job, stand_in
from stock_browsers import JOIN, firefox, page_in

PYTHON_DEVICE = """
import sys, numpy as np, redpoll.device as device
rows = np.loadtxt("points.csv", delimiter=",", dtype=np.float32)
examples = rows[:, :2].copy(), rows[:, 2].astype(np.int64)
print(device.run(sys.argv[1], "job", examples, device_id=sys.argv[2], state="state").accepted)
"""


def python(member):
    output = member.run(sys.executable, "-c", PYTHON_DEVICE, member.server.url, member.name)
    return lambda: (member.name, int(output()))


def kotlin(member):
    arguments = [member.server.url, "job", "points.csv", "state", member.name]
    output = member.run("java", "-cp", KOTLIN_CLASSES, "redpoll.PointsKt", *arguments)
    return lambda: (member.name, int(re.search(r"accepted=(\d+)", output())[1]))


def swift(member):
    points = np.column_stack([member.points, member.labels]).tolist()
    plan = {"server": member.server.url, "id": member.name, "points": points, "isPatient": True}
    (member.folder / "plan.json").write_text(json.dumps(plan))
    output = member.run(ROOT / "build-swift/run", ROOT / "build-swift/apps/debug/client", "plan.json")
    return lambda: (member.name, json.loads(output())["accepted"])


def test_seven_kinds_of_device_finish_one_masked_job(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    site = tmp_path_factory.mktemp("site")
    (site / "redpoll").symlink_to(LIBRARY)
    with page_in(firefox, site, tmp_path_factory.mktemp("home")) as page:

        def browser(member):
            examples = {"points": member.points.tolist(), "labels": member.labels.tolist()}
            options = {"server": member.server.url, "id": member.name, **examples}
            return lambda: (member.name, page.evaluate(JOIN, options)["accepted"])

        kinds = {"c": c_app, "python": python, "kotlin": kotlin, "swift": swift, "firefox": browser}
        kinds |= {name: stand_in(ROOT / f"build-{name}") for name in ("arm", "windows")}
        check_masked_job(tmp_path, kinds, page.origin)
