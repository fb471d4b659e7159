"""Which values count as secrets, and the forms in which they are found."""

import json
from urllib.parse import quote, urlencode

import pytest

from shunter.api.vault import Connections, Entry
from shunter.worker.masking import Secrets

SECRET = "hush hush/ä+1"


@pytest.mark.parametrize(
    "printed", [urlencode({"p": SECRET}), quote(SECRET), repr(SECRET.encode()), "hush-key 9876543"]
)
def test_each_part_of_a_connection_is_masked_however_it_is_written(printed):
    content = {"password": SECRET, "extra": {"pin": 9876543, "file": json.dumps({"private_key": "hush-key"})}}
    secrets = Secrets()
    secrets.add(Connections.secrets(Entry(None, "db", content, 0)))
    masked = secrets.mask(printed.encode())
    assert (b"hush" in masked, b"987" in masked, len(masked)) == (False, False, len(printed.encode()))
