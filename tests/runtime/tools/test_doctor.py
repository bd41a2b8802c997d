"""What `doctor` finds and advises."""

import os

from gfxpack_runtime._cli import main
from gfxpack_runtime._tools.doctor import diagnose
from support.native import MockDriver, mock_library


def advice(dev, library, **environment):
    return "\n".join(diagnose(library, dev=dev, environment=environment).lines)


def test_the_doctor_lists_gpus(mock, tmp_path, capsys):
    assert main(["doctor", "--driver-library", str(mock_library())]) == 0
    assert "GPU hip:0: gfx1151, Mock GPU" in capsys.readouterr().out
    assert "unset it" in advice(tmp_path, mock_library(), HSA_OVERRIDE_GFX_VERSION="11.0.0")


def test_the_doctor_says_what_to_do_about_having_none(tmp_path, monkeypatch):
    text = advice(tmp_path, tmp_path / "absent.so")
    assert "HIP library: none" in text
    assert "Install the HIP runtime" in text
    assert "load the amdgpu kernel driver" in text

    MockDriver.with_gpus()
    (tmp_path / "kfd").touch()
    monkeypatch.setattr(os, "access", lambda *_: False)
    text = advice(tmp_path, mock_library(), HIP_VISIBLE_DEVICES="")
    assert "Install the HIP runtime" not in text
    for part in ("HIP finds no GPU", "usermod -aG", "HIP_VISIBLE_DEVICES is ''", "or set HSA_OVER"):
        assert part in text


def test_the_doctor_knows_which_releases_have_faults_in_graphs(mock, tmp_path):
    for mock.version, release, fault in (
        (60342134, "6.3.42134", "no fault is known"),
        (70226015, "7.2.26015", "launched one by one"),
        (71260610, "7.12.60610", "captures take turns"),
    ):
        text = advice(tmp_path, mock_library())
        assert f"HIP version: {release}\n" in text
        assert fault in text
