"""Checksum the files named on the command line, a process each: python examples/client.py README.md Makefile"""

import os
import sys
from concurrent.futures import as_completed

import checksums

from shunter import Client

with Client(cwd=os.path.dirname(os.path.abspath(__file__)), retries=1) as client:
    paths = {client.submit(checksums.of_file, os.path.abspath(path)): path for path in sys.argv[1:]}
    for future in as_completed(paths):
        print(future.result(), paths[future], sep="  ")
