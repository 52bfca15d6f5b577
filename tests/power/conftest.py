import os
import shutil

import pytest

from tests.support.scripts import write_script
from tests.support.tls import certificate


@pytest.fixture(scope="session")
def bmc_certificate(tmp_path_factory, require):
    require(shutil.which("openssl"), "openssl")
    return certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def fake_program(tmp_path, monkeypatch):
    """Puts a script first in PATH, and returns the file that gets its arguments."""
    monkeypatch.setenv("PATH", f"{tmp_path / 'path'}:{os.environ['PATH']}")

    def make(name, body=""):
        log = tmp_path / f"{name}.log"
        log.write_text("")
        write_script(tmp_path / "path" / name, f'echo "$*" >>{log}\n{body}')
        return log

    return make
