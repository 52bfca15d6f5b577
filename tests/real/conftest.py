import shutil

import pytest

from tests.support.slurm import AVAILABLE, NEEDS


@pytest.fixture(scope="session")
def with_slurm(require):
    """Its scope puts it ahead of a module's `outcome`, which starts the scenarios."""
    require(AVAILABLE, NEEDS)


@pytest.fixture(scope="session")
def require_accounting(require):
    """To be called by a scenario that keeps accounts."""
    found = shutil.which("slurmdbd") and shutil.which("mariadbd")
    return lambda: require(found, "slurmdbd and MariaDB")
