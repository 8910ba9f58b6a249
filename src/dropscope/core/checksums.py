"""Short digests for detecting that data or files have changed."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

DIGEST_LENGTH = 24
SAMPLED_FILE_COUNT = 16
SAMPLED_BLOCK_COUNT = 16
BLOCK_BYTES = 1 << 16


def compute_digest(*parts: object) -> str:
    """Compute a truncated SHA-256 digest.

    Parameters
    ----------
    *parts
        Bytes are hashed as they are, and any other object by its repr.
    """
    state = hashlib.sha256()
    for part in parts:
        state.update(part if isinstance(part, bytes | memoryview) else repr(part).encode())
    return state.hexdigest()[:DIGEST_LENGTH]


def compute_file_digest(path: Path) -> str | None:
    """Compute the digest of a small file's whole content, or None if the file does not exist.

    Parameters
    ----------
    path
        The file.
    """
    return compute_digest(path.read_bytes()) if path.exists() else None


def compute_fingerprint(files: Sequence[Path]) -> str:
    """Compute a digest of file sizes and sampled content. It is fast at any size, and survives moving or copying.

    Parameters
    ----------
    files
        The files of one movie, in order.
    """
    blocks = []
    for index in np.unique(np.linspace(0, len(files) - 1, SAMPLED_FILE_COUNT, dtype=int)):
        last_offset = max(0, files[index].stat().st_size - BLOCK_BYTES)
        with files[index].open("rb") as file:
            for offset in np.unique(np.linspace(0, last_offset, SAMPLED_BLOCK_COUNT, dtype=np.int64)):
                file.seek(offset)
                blocks.append(file.read(BLOCK_BYTES))
    return compute_digest([path.stat().st_size for path in files], *blocks)


def compute_modification_stamp(files: Sequence[Path]) -> str:
    """Compute a digest of file times. It changes with any write, also one that `compute_fingerprint` does not sample.

    Parameters
    ----------
    files
        The files of one movie, in order.
    """
    return compute_digest([(status.st_mtime_ns, status.st_ctime_ns) for status in map(Path.stat, files)])
