"""Train a language model to write hard, solvable questions."""

import importlib.util
import os
import sys
from pathlib import Path


def _guard_siblings() -> None:
    """`reward`, `data_prep` and `recipes` are ours, but Python would first take a user's file of that name."""
    root = Path(__file__).resolve().parents[1]
    if sys.argv[:1] == ["-m"] and any(word.removeprefix("-m").startswith("codiq_rl.") for word in sys.orig_argv):
        os.environ["PYTHONSAFEPATH"] = "1"  # This is a command. The processes that it starts do as it does.
    for name in ("reward", "data_prep", "recipes"):
        spec = importlib.util.find_spec(name)
        if not (spec and spec.origin) or Path(spec.origin).resolve().parent == root / name:
            continue
        if not os.environ.get("PYTHONSAFEPATH") or name in sys.modules:
            raise ImportError(f"{spec.origin} hides codiq-rl's own package `{name}`. Rename it, or run elsewhere.")
        sys.path.insert(0, str(root))


def _bound_hub_timeout() -> None:
    """The hub's client overflows on a timeout of over 24 days, which mirrors set to mean none."""
    if (seconds := os.environ.get("HF_HUB_ETAG_TIMEOUT", "")).isdecimal():
        os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(seconds), 24 * 3600))


_guard_siblings()
_bound_hub_timeout()
