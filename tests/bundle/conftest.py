import pytest

from gfxpack._bundle import write_bundle


@pytest.fixture
def write(tmp_path):
    def write(name, bundle, **options):
        write_bundle(tmp_path / name, bundle, **options)
        return tmp_path / name

    return write
