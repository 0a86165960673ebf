"""Installs packages of conda-forge, on a machine without conda."""

import argparse
import asyncio

import rattler


async def install(prefix: str, specs: list[str], home: str | None) -> None:
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(
        records, prefix, execute_link_scripts=False, show_progress=False, alternative_target_prefix=home
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--home", help="the folder in which the packages look for their files, if not PREFIX")
    parser.add_argument("prefix")
    parser.add_argument("specs", nargs="+")
    arguments = parser.parse_args()
    asyncio.run(install(arguments.prefix, arguments.specs, arguments.home))
