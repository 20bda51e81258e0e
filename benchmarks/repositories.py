"""Copies files out of one commit of a git repository, byte for byte."""

import os
import re
import subprocess
from pathlib import Path


class UnavailableError(Exception):
    """The repository, the commit or one of the files cannot be had."""


def find_clone(folder: Path, repo: str) -> Path:
    """The git directory of `owner/name`, cloned as `owner+name` or `owner+name/repo`."""
    home = folder / repo.replace("/", "+")
    for candidate in (home / ".git", home, home / "repo" / ".git", home / "repo"):
        if (candidate / "HEAD").is_file() or (candidate.name == ".git" and candidate.is_file()):
            return candidate
    raise UnavailableError(f"{repo} is not in {folder}")


def fetch(cache: Path, remote: str, repo: str, commit: str, paths: list[str]) -> Path:
    """Downloads a commit's tree and only the files under `paths`. Returns the git directory."""
    clone = cache / repo.replace("/", "+")
    if not (clone / "HEAD").is_file():
        clone.mkdir(parents=True, exist_ok=True)
        _git(clone, "init", "--quiet", "--bare")
    _git(clone, "config", "remote.origin.url", f"{remote.rstrip('/')}/{repo}")
    download = ("fetch", "--quiet", "--no-tags", "--filter=blob:none", "origin")
    # Asking for the commit itself would make git download it, so a ref records that we have it.
    ref = f"refs/fetched/{commit}"
    if not _git(clone, "for-each-ref", ref):
        if len(commit) == 40:
            _git(clone, *download, "--depth=1", commit)
        else:  # A server resolves no short hash, so that needs every branch's history.
            _git(clone, *download, f"--depth={2**31 - 1}", "+refs/heads/*:refs/heads/*")
        _git(clone, "update-ref", ref, f"{commit}^{{commit}}")
    objects = _git(clone, "rev-list", "--objects", "--missing=print", f"{commit}^{{tree}}")
    absent = set(re.findall(r"(?m)^\?(\w+)", os.fsdecode(objects)))
    if needed := absent.intersection(_list_files(clone, commit, paths).values()):
        no_negotiation = ("-c", "fetch.negotiationAlgorithm=noop")
        _git(clone, *no_negotiation, *download, "--stdin", stdin="\n".join(needed) + "\n")
    return clone


def copy_files(clone: Path, commit: str, paths: list[str], target: Path) -> None:
    """Writes the files under `paths` into `target`. A checkout could change their line endings."""
    for name, blob in _list_files(clone, commit, paths).items():
        file = target / name
        if not file.resolve().is_relative_to(target.resolve()):
            raise UnavailableError(f"{name} lies outside the repository")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(_git(clone, "cat-file", "blob", blob))


def _list_files(clone: Path, commit: str, paths: list[str]) -> dict[str, str]:
    """Each file's name and the hash of its content."""
    files = {}
    for path in paths:
        listing = os.fsdecode(_git(clone, "ls-tree", "-r", "-z", commit, "--", path))
        found = re.findall(r"\d+ blob (\w+)\t([^\0]+)", listing)
        if not found:
            raise UnavailableError(f"{commit} has no {path}")
        files |= {name: blob for blob, name in found}
    return files


def _git(clone: Path, *arguments: str, stdin: str = "") -> bytes:
    try:
        done = subprocess.run(
            ["git", f"--git-dir={clone}", *arguments],
            input=stdin.encode(),
            capture_output=True,
            env={**os.environ, "GIT_TERMINAL_PROMPT": "0"},  # A deleted repository asks to log in.
            timeout=1800,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnavailableError(f"git: {error}") from error
    if done.returncode:
        raise UnavailableError("git: " + " ".join(done.stderr.decode(errors="replace").split()))
    return done.stdout
