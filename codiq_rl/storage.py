"""Files in a run folder that survive a kill: whole-file writes, append-only journals, locks and settings."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
from pydantic import BaseModel, ValidationError

from codiq_rl.errors import CodiqError

SETTINGS_FORMAT = 2
"""Raise it in a release that changes verdicts in a way that no setting undoes. Older work is then never added to."""
OUTDATED = "OUTDATED.txt"


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def digest(*parts: object) -> str:
    """A short, stable id for JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a draft path for a file or folder, which takes the place of `path` only once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft, old = path.with_name(f".{path.name}.draft"), path.with_name(f".{path.name}.old")
    _remove(draft)
    try:
        yield draft
        if path.is_dir():  # A folder can't be renamed over another.
            _remove(old)
            path.rename(old)
        draft.replace(path)
        _remove(old)
    finally:
        _remove(draft)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps a second process out of `folder`. The lock ends with the process, however that ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / ".lock", blocking=False, is_singleton=True, thread_local=False).acquire()
    except filelock.Timeout:
        raise CodiqError(f"Another run is writing to {folder}. Wait for it, or choose another run_dir=.") from None
    with held:
        yield


def is_locked(folder: Path) -> bool:
    """Whether another process is writing to `folder`."""
    try:
        with locked(folder):
            return False
    except CodiqError:
        return True


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text + "\n", encoding="utf-8")


def mark_outdated(folder: Path, command: str) -> None:
    """Says, until `command` removes the mark, that it has begun to replace the training data in `folder`."""
    write_text(folder / OUTDATED, f"The last {command} has not finished, so the data here may be from an earlier one.")


def require_current(folder: Path) -> None:
    if (mark := folder / OUTDATED).exists():
        reason = mark.read_text(encoding="utf-8")
        raise CodiqError(f"{folder}: {reason}Let it finish or run it again. To use the data as it is, delete {mark}.")


def flatten(value: Any, key: str = "") -> dict[str, Any]:
    """The leaves of nested dictionaries, under dotted keys."""
    if not isinstance(value, dict):
        return {key: value}
    return {k: v for name, part in value.items() for k, v in flatten(part, f"{key}.{name}".lstrip(".")).items()}


def read_settings(path: Path) -> dict[str, Any]:
    """What is pinned in `path`, under dotted keys."""
    return flatten(json.loads(path.read_bytes())) if path.exists() else {}


def is_from_earlier_version(path: Path) -> bool:
    """Whether an earlier version of codiq-rl pinned the settings in `path`."""
    return path.exists() and read_settings(path).get("format", 1) < SETTINGS_FORMAT


def refuse_changes(path: Path, settings: Mapping[str, Any], remedy: str = "") -> None:
    """Raises if `settings` differ from those in `path`. An earlier version is held only to the keys that both know."""
    before, now = read_settings(path), flatten(json.loads(json.dumps(settings, default=str)))
    keys = before.keys() & now.keys() if is_from_earlier_version(path) else before.keys() | now.keys()
    changes = [
        f"\n  {key}: was {before.get(key)!r}, is {now.get(key)!r}"
        for key in sorted(keys - {"format"})
        if before.get(key) != now.get(key)
    ]
    if changes:
        remedy = remedy or f"To start afresh, choose another run_dir= or move {path.parent} away."
        raise CodiqError(
            f"{path.parent} holds work made with other settings:{''.join(changes)}\nRestore them to resume. {remedy}"
        )


def pin_settings(path: Path, settings: Mapping[str, Any], *, started: bool, remedy: str = "") -> None:
    """Records what a stage's results depend on. Once it has `started` to produce them, a change is refused."""
    if started and path.exists():
        refuse_changes(path, settings, remedy)
    write_text(path, json.dumps({**settings, "format": SETTINGS_FORMAT}, indent=2, sort_keys=True, default=str))


def read_records[R: BaseModel](path: Path, kind: type[R]) -> Iterator[R]:
    """Streams a JSONL file of records. A last line that a kill left half-written is no record."""
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if line.isspace():
                continue
            try:
                yield kind.model_validate_json(line)
            except ValidationError as error:
                first = error.errors()[0]
                if line.endswith(b"\n") or first["type"] != "json_invalid":
                    where = ".".join(map(str, first["loc"]))
                    raise CodiqError(f"{path}, line {number}, is no {kind.__name__}: {where} {first['msg']}") from None


def read_json[R: BaseModel](path: Path, kind: type[R]) -> R:
    try:
        return kind.model_validate_json(path.read_bytes())
    except ValidationError as error:
        first = error.errors()[0]
        raise CodiqError(f"Can't read {path}: {'.'.join(map(str, first['loc']))} {first['msg']}") from None


def write_records(path: Path, records: Iterable[BaseModel]) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines(record.model_dump_json() + "\n" for record in records)


def repair_journal(path: Path) -> None:
    """Makes a journal ready for appending: it exists, and it ends with a whole line."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        end = file.tell()
        while end:
            start = file.seek(max(0, end - 65536))
            if newline := file.read(end - start).rfind(b"\n") + 1:
                end = start + newline
                break
            end = start
        file.truncate(end)


def append(path: Path, line: str) -> None:
    """Adds one line to a journal, or nothing if the disk fills up half-way."""
    size = path.stat().st_size if path.exists() else 0
    try:
        with path.open("a", encoding="utf-8") as file:
            file.write(line + "\n")
    except OSError:
        if path.exists():
            os.truncate(path, size)
        raise
