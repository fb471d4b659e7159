"""A fork copies an entry for each page of memory, and an exit frees it. With huge pages there are far fewer."""

import ctypes
from contextlib import suppress
from pathlib import Path

_MADV_COLLAPSE = 25
_POLICY = Path("/sys/kernel/mm/transparent_hugepage/enabled")


def use_huge_pages() -> None:
    """For the memory in use now, and none that comes later. Does nothing before Linux 6.1, or on other systems."""
    with suppress(OSError):
        if "[never]" in _POLICY.read_text():
            return
        advise = ctypes.CDLL(None).madvise
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            span, access, _, _, _, *name = line.split()
            if access == b"rw-p" and name in ([], [b"[heap]"]):
                start, end = (int(address, 16) for address in span.split(b"-"))
                advise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), _MADV_COLLAPSE)
