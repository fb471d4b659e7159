"""`shunter flower` on a free port."""

import re

import httpx

from tests.harness.processes import Process


class Flower(Process):
    def ready(self):
        return "Flower ready: " in self.stderr()

    @property
    def url(self):
        """It ends with a slash."""
        return re.search(r"Flower ready: (\S+)", self.stderr())[1].replace("0.0.0.0", "127.0.0.1")

    def request(self, method, path, **options):
        return httpx.request(method, self.url + path, trust_env=False, timeout=30, **options)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, **options):
        return self.request("POST", path, **options)


def start_flower(site, *arguments, **options):
    flower = site.spawn("flower", "--port", 0, *arguments, kind=Flower, **options)
    flower.wait_until_ready()
    return flower
