import textwrap

import pytest

from shunter.broker_config.settings import Settings


@pytest.fixture
def load(tmp_path):
    """Settings from the text of a file, and from variables."""

    def load(text="", **variables):
        path = tmp_path / "airflow.cfg"
        path.write_text(textwrap.dedent(text))
        return Settings.load(path, {"AIRFLOW_HOME": str(tmp_path), "PATH": "/usr/bin:/bin", **variables})

    return load
