"""Atomic, pickle-free files: a zip of `.npy` arrays and a JSON manifest.

What is saved is a tree of dicts and lists. Its arrays become members named by their path, and the
rest goes into the manifest, with each array's shape and dtype in its place.
"""

import contextlib
import glob
import json
import math
import os
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from episodic_rl.arrays import Saved
from episodic_rl.errors import ArchiveError
from episodic_rl.formats import format_1, settings

FORMAT = 2
PathLike = str | os.PathLike[str]
_MANIFEST = "manifest.json"
_CHUNK = 1 << 22


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """Opens a temporary file that takes the place of `path` only once it is whole and on disk."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with open(temporary, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    except OSError as error:
        reason = f"could not write {path}: {error.strerror}; any earlier file there is unchanged"
        raise OSError(error.errno, reason) from error
    finally:
        temporary.unlink(missing_ok=True)


def remove_partial(path: Path) -> None:
    """Deletes what killed processes left while writing `path`. Nobody may be writing it now."""
    for leftover in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        leftover.unlink()


def write(path: PathLike, tree: Saved) -> None:
    """Saves a tree, streaming each array so that none is copied whole."""
    arrays: dict[str, np.ndarray] = {}
    manifest = {"library": "episodic_rl", "format": FORMAT, "content": _split(tree, "", arrays)}
    text = json.dumps(manifest)
    with replacing(path) as file, zipfile.ZipFile(file, "w") as bundle:
        bundle.writestr(zipfile.ZipInfo(_MANIFEST), text)
        for name, array in arrays.items():
            with bundle.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
                np.lib.format.write_array_header_1_0(member, header)
                for block in _blocks(array):
                    member.write(block.tobytes())


@contextlib.contextmanager
def reading(path: PathLike, *sections: str) -> Iterator[Saved]:
    """Reads the named top-level sections of a file, in today's format, but for those it lacks.

    Build objects from them inside the `with` block: a missing key or a value of the wrong type
    there is reported as a fault of the file.
    """
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as bundle:
                version, content = _manifest(bundle, os.fstat(file.fileno()).st_size)
                tree = {
                    key: _join(content[key], f"{key}", bundle) for key in sections if key in content
                }
        except ArchiveError as error:
            raise ArchiveError(f"{path} {error}") from None
        except MemoryError:
            raise
        except Exception as error:  # zipfile and NumPy's header parser raise nearly every type
            raise ArchiveError(
                f"{path} is cut off, corrupt or not an episodic_rl file ({error}); use another copy"
            ) from error
    try:
        if version == 1:
            format_1.upgrade(tree)
        if policy := tree.get("policy"):
            policy["config"] = settings.complete(policy["kind"], policy["config"])
        yield tree
    except ArchiveError as error:
        raise ArchiveError(f"{path} {error}") from None
    except (KeyError, IndexError, TypeError, AttributeError) as error:
        raise ArchiveError(f"{path} is corrupt: its manifest is not valid ({error!r})") from error


def like(saved: Any, expected: Any, name: str) -> Any:
    """Returns `saved` after checking that its keys, shapes and dtypes are those of `expected`."""
    if isinstance(expected, Mapping):
        if set(saved) != set(expected):
            odd = sorted(set(saved) ^ set(expected))
            raise ArchiveError(f"does not fit: its {name} differs in the entries {odd}")
        return {key: like(saved[key], part, f"{name}/{key}") for key, part in expected.items()}
    if isinstance(expected, list):
        parts = like(dict(enumerate(saved)), dict(enumerate(expected)), name)
        return list(parts.values())
    if (saved.shape, saved.dtype) != (expected.shape, expected.dtype):
        raise ArchiveError(
            f"does not fit: its {name} is {saved.dtype}{list(saved.shape)}, "
            f"but {expected.dtype}{list(expected.shape)} is needed"
        )
    return saved


def _blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    if array.nbytes <= _CHUNK:
        yield array
    elif (rows := _CHUNK // array[0].nbytes) > 0:
        yield from (array[at : at + rows] for at in range(0, len(array), rows))
    else:
        for row in array:
            yield from _blocks(row)


def _split(node: Any, path: str, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(node, np.ndarray):
        arrays[path] = node
        return {"$array": node.dtype.str, "shape": node.shape}
    if isinstance(node, Mapping):
        return {
            key: _split(part, f"{path}/{key}".lstrip("/"), arrays) for key, part in node.items()
        }
    if isinstance(node, list | tuple):
        return [_split(part, f"{path}/{at}", arrays) for at, part in enumerate(node)]
    return node.item() if isinstance(node, np.generic) else node


def _manifest(bundle: zipfile.ZipFile, size: int) -> tuple[int, Saved]:
    # Nothing is compressed, so nothing can make us allocate more than the size of the file.
    members = bundle.infolist()
    if any(m.compress_type for m in members) or sum(m.file_size for m in members) > size:
        raise ValueError("its members are compressed or larger than the file")
    manifest = json.loads(bundle.read(_MANIFEST))
    if manifest["library"] != "episodic_rl":
        raise ValueError("another program wrote it")
    if manifest["format"] > FORMAT:
        raise ArchiveError(
            f"has format {manifest['format']}, which is newer than this version reads ({FORMAT}); "
            "upgrade episodic_rl"
        )
    return manifest["format"], manifest["content"]


def _join(node: Any, path: str, bundle: zipfile.ZipFile) -> Any:
    if isinstance(node, list):
        return [_join(part, f"{path}/{at}", bundle) for at, part in enumerate(node)]
    if not isinstance(node, dict):
        return node
    if "$array" not in node:
        return {key: _join(part, f"{path}/{key}", bundle) for key, part in node.items()}
    info = bundle.getinfo(f"{path}.npy")
    with bundle.open(info) as member:
        np.lib.format.read_magic(member)
        shape, fortran, dtype = np.lib.format.read_array_header_1_0(member)
        agreed = (list(shape), dtype.str, fortran) == (node["shape"], node["$array"], False)
        size = math.prod(shape) * dtype.itemsize
        if not agreed or dtype.kind not in "biuf" or member.tell() + size != info.file_size:
            raise ValueError(f"{path} does not have the shape and dtype that the manifest claims")
        array = np.empty(shape, dtype)
        raw = array.reshape(-1).view(np.uint8)
        for at in range(0, size, _CHUNK):  # zipfile checks the CRC on reaching the end
            raw[at : at + _CHUNK] = np.frombuffer(member.read(_CHUNK), np.uint8)
    return array
