"""Functions for tasks to call. A worker that starts in this folder can import them."""

import gzip
import hashlib
from pathlib import Path


def of_file(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def of_unpacked(path):
    return hashlib.sha256(gzip.decompress(Path(path).read_bytes())).hexdigest()
