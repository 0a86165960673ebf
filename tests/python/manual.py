"""The code in the manual, for tests to run."""

import re

from command import ROOT


def blocks(page, language, having=""):
    found = re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE
    )
    return [block for block in found if having in block]
