"""Builds the package, with `plugins`, `conf` and `bin` copied into it as `clues/share`."""

import re
import shutil
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent
OLD_COMMANDS = ("clues_host", "clues_user", "clues_daemon", "clues_report")
# The recipes in conf/packages work only in a checkout.
NOT_SHIPPED = shutil.ignore_patterns("__pycache__", "packages")


class BuildWithShare(build_py):
    def run(self):
        super().run()
        for folder in ("plugins", "conf", "bin"):
            target = Path(self.build_lib, "clues", "share", folder)
            shutil.rmtree(target, ignore_errors=True)
            shutil.copytree(ROOT / folder, target, ignore=NOT_SHIPPED)


setup(
    name="clues",
    version=re.search(r'__version__ = "(.+)"', (ROOT / "clues/__init__.py").read_text())[1],
    description="Switches idle cluster nodes off, and boots the right ones when jobs need them",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.9",
    packages=find_packages(include=["clues", "clues.*"]),
    package_data={"": ["*.css", "*.js", "*.html", "*.swf", "*.gz"]},
    entry_points={
        "console_scripts": [
            "clues = clues.cli.main:main",
            *(f"{name}.py = clues.cli.old_site:{name}" for name in OLD_COMMANDS),
        ]
    },
    cmdclass={"build_py": BuildWithShare},
)
