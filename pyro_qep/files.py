"""Atomic writes, and the one container that models and checkpoints are saved in."""

import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

FORMAT_VERSION = 4
PathLike = str | os.PathLike[str]
Header = dict[str, Any]  # JSON
Arrays = dict[str, np.ndarray]
Packed = tuple[Header, Arrays]


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Give a temporary path, which replaces ``path`` only if the block succeeds.

    It takes the permissions of a file that it replaces, and is private until then.
    """
    target = Path(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {target}: there is no folder {target.parent}")
    temporary = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        if target.exists():
            temporary.touch(0o600)
        yield temporary
        with open(temporary, "rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


def write_archive(path: PathLike, kind: str, header: Header, arrays: Arrays) -> None:
    """An uncompressed NumPy ``.npz``: numeric arrays, and JSON in the array ``header``."""
    text = json.dumps({"format": "pyro_qep", "version": FORMAT_VERSION, "kind": kind, **header})
    with atomic(path) as temporary, open(temporary, "wb") as file:
        np.savez(file, allow_pickle=False, header=np.frombuffer(text.encode(), np.uint8), **arrays)


def read_archive(path: PathLike, *kinds: str) -> Packed:
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                arrays = {
                    name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
                    for name in archive.namelist()
                }
            header = json.loads(arrays.pop("header").tobytes())
            version, kind = int(header["version"]), header["kind"]
        except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is not a pyro_qep file, or it is damaged ({error})") from None
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this pyro_qep reads up to "
            f"{FORMAT_VERSION}: upgrade pyro_qep"
        )
    if kind not in kinds:
        raise ValueError(f"{path} holds a {kind}, not a {' or '.join(kinds)}")
    return header, arrays
