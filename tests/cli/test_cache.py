import json
import sys

import pytest

from support.command import succeed


@pytest.mark.skipif(sys.platform != "linux", reason="moves the cache with XDG_CACHE_HOME")
def test_the_cache_fills_and_clears(built, folder, monkeypatch):
    def kernels():
        return json.loads(succeed("cache", "--json"))["kernels"]

    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    succeed(*built, "--no-cache")
    assert kernels() == 0
    succeed(*built)
    assert kernels() >= 2
    assert succeed("cache", "clear").startswith(f"{folder / 'gfxpack'}: removed ")
    assert kernels() == 0
