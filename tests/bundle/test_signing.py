"""Keys, signatures, and what a load with trusted keys refuses."""

import os
import stat

import msgpack
import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from gfxpack import _errors as errors
from gfxpack._bundle.editing import strip
from gfxpack._bundle.signing import keygen, sign
from gfxpack_runtime import Error, UsageError
from gfxpack_runtime._bundle.container import BundleFile, write_container
from gfxpack_runtime._cli import main
from gfxpack_runtime._core import signatures
from support.bundles import check_diamond, diamond
from support.native import MockDriver


@pytest.fixture
def mock():
    return MockDriver.with_gpus("gfx1151")


@pytest.fixture(autouse=True)
def key_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("ours", "theirs"):
        keygen(f"{name}.key", f"{name}.pub")


@pytest.fixture
def signed(write):
    path = write("model", diamond("gfx1151"), compress="none")
    sign(path, "ours.key", path)
    return path


def test_a_key_may_be_a_file_pem_data_or_an_object(mock, signed, tmp_path):
    pem = (tmp_path / "ours.pub").read_bytes()
    for key in ("ours.pub", tmp_path / "ours.pub", pem, pem.decode(), load_pem_public_key(pem)):
        with mock.load(signed, trusted_keys=["theirs.pub", key]) as model:
            check_diamond(model, 3)


def test_the_signature_is_of_the_message_that_the_format_describes(signed, tmp_path):
    with signed.open("rb") as file:
        _, _, seal, *_ = msgpack.Unpacker(file)
    key = load_pem_public_key((tmp_path / "ours.pub").read_bytes())
    key.verify(*seal["signatures"], b"gfxpack manifest " + seal["manifest_sha256"])


def test_each_key_signs_once_and_any_of_them_will_do(mock, signed):
    for key in ("theirs.key", "ours.key"):
        sign(signed, key, signed)
    assert len(BundleFile(signed).signatures) == 2
    for keys in (["ours.pub"], ["theirs.pub"], None):
        mock.load(signed, trusted_keys=keys).close()


def test_no_code_is_loaded_without_a_trusted_signature(mock, write, signed, tmp_path):
    strip(signed, ["gfx1151"], "edited")
    ours, forged = BundleFile(signed), BundleFile(write("other", diamond("gfx1151", "gfx942")))
    write_container(
        tmp_path / "forged", forged.packed_manifest, forged.stored_blobs(), 1, ours.signatures
    )
    for path, keys, message in [
        ("edited", ["ours.pub"], "is not signed; 'gfxpack sign'"),
        ("forged", ["ours.pub"], "altered after it was signed"),
        (signed, ["theirs.pub"], "not signed by a trusted key"),
        (signed, [], "not signed by a trusted key"),
    ]:
        with pytest.raises(Error, match=message):
            mock.load(path, trusted_keys=keys)
    assert mock.calls == 0


def test_any_changed_byte_of_a_signed_bundle_is_refused(mock, signed, tmp_path):
    original, keys = (
        signed.read_bytes(),
        [load_pem_public_key((tmp_path / "ours.pub").read_bytes())],
    )
    header = len(BundleFile(signed).header)
    for offset in (*range(header), *range(header, len(original), 53)):
        signed.write_bytes(
            original[:offset] + bytes([original[offset] ^ 1]) + original[offset + 1 :]
        )
        with pytest.raises(Error, match="model"):
            mock.load(signed, trusted_keys=keys)
    assert mock.modules_loaded == 0


def test_a_file_that_changes_once_its_signature_has_passed_is_refused(mock, signed, monkeypatch):
    verify = signatures.verifier(["ours.pub"])

    def verify_then_tamper(*arguments):
        with signed.open("r+b") as file:
            file.seek(-1, os.SEEK_END)
            file.write(b"!")
        return verify(*arguments)

    assert signed.stat().st_size > 16 << 10, "the end must lie past what is read with the header"
    monkeypatch.setattr(signatures, "verifier", lambda keys: verify_then_tamper)
    with pytest.raises(Error, match="do not match their checksum"):
        mock.load(signed, trusted_keys=[])
    assert mock.modules_loaded == 0


@pytest.mark.parametrize(
    ("keys", "kind", "message"),
    [
        ("ours.pub", UsageError, "must be a list"),
        ([7], UsageError, "cannot be a int"),
        (["absent.pub"], Error, "cannot read 'absent.pub'"),
        (["ours.key"], Error, "'ours.key' is a private key"),
        ([b"nonsense"], Error, "the key is not an Ed25519 public key"),
    ],
)
def test_a_wrong_key_is_explained(mock, signed, keys, kind, message):
    with pytest.raises(kind, match=message):
        mock.load(signed, trusted_keys=keys)


def test_a_missing_package_fails_the_load(mock, signed, monkeypatch):
    monkeypatch.setattr(signatures, "find_spec", lambda name: None)
    with pytest.raises(Error, match="pip install cryptography"):
        mock.load(signed, trusted_keys=["ours.pub"])


def test_the_command_takes_trusted_keys(signed, capsys):
    assert main(["check", "model", "--device", "emu", "--trusted-key", "theirs.pub"]) == 1
    assert "not signed by a trusted key" in capsys.readouterr().err


def test_keys_are_private_and_never_replaced(tmp_path, signed):
    assert stat.S_IMODE((tmp_path / "ours.key").stat().st_mode) == 0o600
    with pytest.raises(errors.Error, match=r"cannot write 'ours\.pub': File exists"):
        keygen("new.key", "ours.pub")
    assert not (tmp_path / "new.key").exists()
    with pytest.raises(errors.Error, match=r"'ours\.pub' is not an Ed25519 private key"):
        sign(signed, "ours.pub", signed)
