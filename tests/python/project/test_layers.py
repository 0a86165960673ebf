"""The build's check of the direction of the layers, and its list of hot sources."""

import re
import subprocess

from command import ROOT


def test_a_layer_cannot_include_one_that_it_does_not_use(tmp_path):
    for layer in ("group/low", "server", "server/core", "server/api"):
        (tmp_path / layer / "part").mkdir(parents=True)
        (tmp_path / layer / "CMakeLists.txt").touch()
        (tmp_path / layer / "part" / "a.h").touch()
    headers = ["group/low/part/a.h", "server/api/part/a.h", "hwy/base.h"]
    (tmp_path / "server/core/b.h").write_text("".join(f'#include "{header}"\n' for header in headers))

    def check(layer, *used):
        allowed = ";".join(str(tmp_path / folder) for folder in (layer, *used))
        options = [f"-DSOURCES={tmp_path}", f"-DLAYER={tmp_path / layer}", f"-DALLOWED={allowed}"]
        script = ROOT / "cmake" / "check_includes.cmake"
        return subprocess.run(["cmake", *options, "-P", script], capture_output=True, text=True)

    assert check("server/core", "group/low", "server/api").returncode == 0
    assert check("server").returncode == 0, "a nested layer's files are not its parent's"
    refused = check("server/core", "group/low", "server")
    assert refused.returncode != 0
    assert "'server/api/part/a.h'" in refused.stderr


def test_the_sources_that_a_small_build_keeps_fast_exist():
    """A file that was renamed would quietly be compiled for size."""
    patterns = re.findall(r'"\^([\w/]+)/\(?([\w/|]+)\)?\\\\\."', (ROOT / "cmake" / "small.cmake").read_text())
    sources = [f"{folder}/{name}.cpp" for folder, names in patterns for name in names.split("|")]
    assert sources
    assert [source for source in sources if not (ROOT / "src" / source).exists()] == []
