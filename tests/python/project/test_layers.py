"""The build's check of the direction of the layers."""

import subprocess

from command import ROOT


def test_a_layer_cannot_include_one_that_it_does_not_use(tmp_path):
    for layer in ("low", "middle", "high"):
        (tmp_path / layer).mkdir()
    (tmp_path / "middle" / "a.h").write_text(
        '#include "low/a.h"\n#include "high/a.h"\n#include "hwy/base.h"\n'
    )

    def check(allowed):
        options = [f"-DFOLDER={tmp_path / 'middle'}", f"-DALLOWED={allowed}"]
        script = ROOT / "cmake" / "check_includes.cmake"
        return subprocess.run(["cmake", *options, "-P", script], capture_output=True, text=True)

    assert check("middle,low,high").returncode == 0
    refused = check("middle,low")
    assert refused.returncode != 0
    assert "'high'" in refused.stderr
