"""Patches, which rebuild one bundle from another. See docs/format.md."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import msgpack
import zstandard

from gfxpack_runtime._bundle.container import BundleFile, pack, write_parts
from gfxpack_runtime._errors import Error
from gfxpack_runtime._files import replacing
from gfxpack_runtime._types import StrPath

MAGIC, VERSION = "gfxpack-patch", 1
MAX_HEAD_BYTES = (128 << 20) + (16 << 10)
HEAD_LEVEL = 19


def write_patch(old: StrPath, new: StrPath, output: StrPath) -> None:
    """It holds the new header and manifest, as a difference, and the blobs that are new."""
    base, result = BundleFile(old), BundleFile(new)
    head = result.header + result.packed_manifest
    reach = (len(base.packed_manifest) + len(head)).bit_length()
    settings = zstandard.ZstdCompressionParameters.from_level(HEAD_LEVEL, window_log=max(reach, 10))
    compressor = zstandard.ZstdCompressor(dict_data=_prefix(base), compression_params=settings)
    fields = {
        "base_sha256": base.digest,
        "head_sha256": hashlib.sha256(head).digest(),
        "head_bytes": len(head),
        "head": compressor.compress(head),
    }
    known = {blob["sha256"] for blob in base.manifest["blobs"]}
    with replacing(output) as temporary, temporary.open("wb") as file:
        file.writelines(map(pack, (MAGIC, VERSION, fields)))
        for index, blob in enumerate(result.manifest["blobs"]):
            if blob["sha256"] not in known:
                file.write(pack(result.stored(index)))


def apply_patch(old: StrPath, patch: StrPath, output: StrPath) -> None:
    """`output`, which may be `old`, appears only once it is whole and has passed its checksums."""
    base = BundleFile(old)
    with _open(patch) as file, replacing(output) as temporary:
        if file.read(len(pack(MAGIC))) != pack(MAGIC):
            raise Error(f"'{patch}' is not a patch; 'gfxpack diff' makes one.")
        objects = msgpack.Unpacker(file, max_buffer_size=2 * MAX_HEAD_BYTES, max_array_len=0)
        try:
            head = _read_head(objects, base, patch)
            heads = msgpack.Unpacker(max_buffer_size=len(head))
            heads.feed(head)
            *_, manifest = heads
            if not 1 <= manifest["alignment"] <= 1 << 16:
                raise ValueError("its alignment is out of range")
            write_parts(temporary, head, _blobs(objects, base, manifest), manifest["alignment"])
            if objects.read_bytes(1):
                raise ValueError("it has bytes after its end")
        except (
            msgpack.UnpackException,
            zstandard.ZstdError,
            LookupError,
            TypeError,
            ValueError,
        ) as error:
            reason = "it is truncated" if isinstance(error, msgpack.OutOfData) else error
            raise Error(f"'{patch}' is damaged: {reason}.") from None
        try:
            BundleFile(temporary)
        except Error as error:
            reason = str(error).replace(f"'{temporary}'", "the result")
            raise Error(f"'{patch}' does not give a valid bundle: {reason}") from None


def _open(path: StrPath) -> IO[bytes]:
    try:
        if Path(path).exists() and not Path(path).is_file():
            raise Error(f"cannot read '{path}': it is not a regular file.")
        return Path(path).open("rb")
    except OSError as error:
        raise Error(f"cannot read '{path}': {error.strerror}.") from None


def _prefix(base: BundleFile) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(base.packed_manifest, zstandard.DICT_TYPE_RAWCONTENT)


def _read_head(objects: Any, base: BundleFile, patch: StrPath) -> bytes:
    if objects.unpack() != VERSION:
        raise Error(f"'{patch}' is damaged, or of a newer format that needs a newer runtime.")
    fields = objects.unpack()
    if fields["base_sha256"] != base.digest:
        raise Error(
            f"'{patch}' is for the bundle {bytes.hex(fields['base_sha256'])[:16]}, "
            f"but '{base.path}' is {base.digest.hex()[:16]}."
        )
    if not 0 < fields["head_bytes"] <= MAX_HEAD_BYTES:
        raise ValueError("its manifest is past the limit")
    decompressor = zstandard.ZstdDecompressor(_prefix(base), max_window_size=4 * MAX_HEAD_BYTES)
    with decompressor.stream_reader(fields["head"]) as reader:
        head = reader.read(fields["head_bytes"] + 1)
    if (len(head), hashlib.sha256(head).digest()) != (fields["head_bytes"], fields["head_sha256"]):
        raise ValueError("its manifest does not match its checksum")
    return head


def _blobs(objects: Any, base: BundleFile, manifest: Any) -> Iterator[bytes]:
    known = {blob["sha256"]: index for index, blob in enumerate(base.manifest["blobs"])}
    for digest in (blob["sha256"] for blob in manifest["blobs"]):
        stored = base.stored(known[digest]) if digest in known else objects.unpack()
        if hashlib.sha256(stored).digest() != digest:
            raise ValueError("its weights or code do not match their checksum")
        yield stored
