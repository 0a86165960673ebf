"""The cross build in $REDPOLL_STAND_IN joins a masked job. That build's ctest runs this."""

import os
from pathlib import Path

from mixed_job import c_app, check_masked_job, stand_in


def test_it_finishes_a_masked_job_beside_a_native_device(tmp_path):
    check_masked_job(tmp_path, {"native": c_app, "emulated": stand_in(Path(os.environ["REDPOLL_STAND_IN"]))})
