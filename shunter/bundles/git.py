"""A bundle in a Git repository. Each commit gets a folder of its own, which never changes."""

import base64
import fcntl
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote

from shunter.broker_config.options import dags
from shunter.broker_config.settings import Settings
from shunter.bundles.base import Bundle
from shunter.sdk.errors import ShunterError, quote

_TIMEOUT = 300
_KEEP_UNUSED = 7 * 86400
_KEEP_AT_LEAST = 10
_COMMIT = re.compile(r"[0-9a-f]{40}([0-9a-f]{24})?")
_TRACKED = "refs/shunter/tracked"


class GitBundle(Bundle):
    def __init__(
        self,
        settings: Settings,
        name: str,
        repo_url: str = "",
        tracking_ref: str = "HEAD",
        subdir: str | None = None,
        refresh_interval: float | None = None,
        # The rest are Airflow's, so that its entry works as it is.
        git_conn_id: str | None = None,
        submodules: bool = False,
        prune_dotgit_folder: bool = True,
        sparse_dirs: list[str] | None = None,
    ) -> None:
        super().__init__(settings, name)
        if not repo_url:
            raise ShunterError(
                "expected a repo_url in its kwargs. A git_conn_id is not read: workers have no database."
            )
        if submodules:
            raise ShunterError("submodules are not fetched. Make each a bundle, or install it on the workers.")
        self.refresh_interval = refresh_interval or settings.get(dags.REFRESH_INTERVAL)
        self._ref, self._subdir = tracking_ref, (subdir or "").strip("/")
        self._cache = settings.home / "shunter" / "bundles" / name
        self._url, self._login = repo_url, None
        # The login stays off command lines, which any process can read, and out of the cache and Git's messages.
        if found := re.fullmatch(r"(https?://)(.*)@([^@]*)", repo_url):
            user, _, password = found[2].partition(":")
            self._url = found[1] + found[3]
            self._login = base64.b64encode(f"{unquote(user)}:{unquote(password)}".encode()).decode()

    def refresh(self) -> str:
        with self._locked():
            self._fetch_tracked()
            return self._git("rev-parse", f"{_TRACKED}^{{commit}}")

    def at_hand(self, version: str | None) -> Path | None:
        if version is None or not _COMMIT.fullmatch(version):
            raise ShunterError(f"expected a commit's hash, found {quote(version)}. Give every host the same bundles.")
        try:
            os.utime(self._cache / version)  # It is still in use.
        except FileNotFoundError:
            return None
        return self._cache / version / self._subdir

    def fetch(self, version: str | None) -> Path:
        with self._locked():
            if found := self.at_hand(version):
                return found
            commit = str(version)
            if not self._has(commit):
                self._fetch_tracked()
            if not self._has(commit):  # A forced push has left it off the branch.
                self._git("fetch", "--quiet", "--no-tags", "--", self._url, commit)
            draft = self._cache / "draft"
            shutil.rmtree(draft, ignore_errors=True)
            (draft / "files").mkdir(parents=True)
            self._git(f"--work-tree={draft / 'files'}", "read-tree", "-u", "--reset", commit, index=draft / "index")
            (draft / "files").rename(self._cache / commit)
            self._delete_unused()
        return self._cache / commit / self._subdir

    def _fetch_tracked(self) -> None:
        self._git("fetch", "--quiet", "--no-tags", "--", self._url, f"+{self._ref}:{_TRACKED}")

    def _has(self, commit: str) -> bool:
        with suppress(ShunterError):
            return self._git("cat-file", "-t", commit) == "commit"
        return False

    def _delete_unused(self) -> None:
        by_use = sorted((each.stat().st_mtime, each) for each in self._cache.iterdir() if _COMMIT.fullmatch(each.name))
        for used, folder in by_use[:-_KEEP_AT_LEAST]:
            if used < time.time() - _KEEP_UNUSED:
                # Renamed first, so that nobody finds half of it.
                shutil.rmtree(folder.rename(self._cache / "draft" / folder.name), ignore_errors=True)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            with open(self.settings.state_dir("bundles", self.name) / "lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not (self._cache / "git" / "objects").exists():
                    self._git("init", "--quiet", "--bare")
                yield
        except OSError as error:
            raise ShunterError(f"cannot use {error.filename}: {error.strerror}") from None

    def _git(self, *arguments: str, index: Path | None = None) -> str:
        env = {**self.settings.environ, "GIT_TERMINAL_PROMPT": "0", "GIT_DIR": str(self._cache / "git")}
        env["GIT_INDEX_FILE"] = str(index or self._cache / "git" / "index")
        if self._login:
            count = int(env.get("GIT_CONFIG_COUNT") or 0)
            env["GIT_CONFIG_COUNT"] = str(count + 1)
            env[f"GIT_CONFIG_KEY_{count}"] = f"http.{self._url}.extraHeader"
            env[f"GIT_CONFIG_VALUE_{count}"] = f"Authorization: Basic {self._login}"
        with subprocess.Popen(
            ["git", "-c", "gc.autoDetach=false", *arguments],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
            start_new_session=True,
        ) as git:
            try:
                said, complaint = git.communicate(timeout=_TIMEOUT)
            except subprocess.TimeoutExpired:
                os.killpg(git.pid, signal.SIGKILL)
                raise ShunterError(f"git got no answer from {self._url} in {_TIMEOUT} s") from None
        if git.returncode:
            raise ShunterError(f"git failed for {self._url}: {' '.join(complaint.split())[:300]}")
        return said.strip()
