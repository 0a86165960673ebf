"""A server whose state folder is a small file system."""

import shutil
from pathlib import Path

from serving import Server


class SmallDiskServer(Server):
    """Its state is on a file system of 48 MiB, which only it has mounted."""

    def command(self):
        self.state.mkdir()
        mount = 'mount -t tmpfs -o size=48m,mode=700 none "$0" && exec "$@"'
        return ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, self.state, *super().command()]

    def fill(self, but):
        """Returns the file that takes the rest."""
        filler = Path(f"/proc/{self.process.pid}/root{self.state}/filler")
        free = shutil.disk_usage(filler.parent).free
        filler.write_bytes(bytes(free - but))
        return filler
