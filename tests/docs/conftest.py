"""What the pages' examples assume."""

import pytest


@pytest.fixture
def team_brokers(site):
    site.env |= {"MAIL_REDIS": site.redis().url, "WEB_REDIS": site.redis().url}
