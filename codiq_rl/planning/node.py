"""The GPUs and the memory of a node, as it has them or as `hardware=` describes them."""

import os
import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from codiq_rl.config import Config
from codiq_rl.llm.sizes import GB


class Gpu(NamedTuple):
    total: float
    free: float


@dataclass(frozen=True)
class Hardware:
    count: int
    memory: float
    """Bytes on each GPU."""

    @classmethod
    def parse(cls, text: str) -> Hardware:
        count, gb = text.split("x")
        return cls(int(count), 0.99 * float(gb) * GB)  # A card has a little less than its name says.

    def __str__(self) -> str:
        return f"{self.count} GPU{'' if self.count == 1 else 's'} of {self.memory / 0.99 / GB:.0f} GB"


def hardware_for(config: Config) -> Hardware:
    """What the user says; else the node's GPUs, up to as many as the recipe is made for; else what it is made for."""
    stated = Hardware.parse(str(config.hardware or config.made_for))
    if config.hardware or not (found := gpus()):
        return stated
    return Hardware(min(len(found), stated.count), min(gpu.total for gpu in found[: stated.count]))


def _nvidia_smi(*arguments: str) -> str:
    """Asking torch would take seconds."""
    try:
        return subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True, timeout=60, check=True).stdout
    except OSError, subprocess.SubprocessError:
        return ""


def gpus() -> list[Gpu]:
    """The bytes of each GPU that this process may use."""
    table = _nvidia_smi("--query-gpu=index,uuid,memory.total,memory.free", "--format=csv,noheader,nounits")
    rows = [line.split(", ") for line in table.splitlines()]
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = [name.strip() for name in visible.split(",") if name]
        rows = [row for name in names for row in rows if name == row[0] or row[1].startswith(name)]
    unified = Gpu(host_memory(), host_memory())  # Such a GPU has no memory of its own.
    return [Gpu(int(row[2]) * 2**20, int(row[3]) * 2**20) if row[2].isdigit() else unified for row in rows]


def driver_cuda() -> int | None:
    """The newest major version of CUDA that the driver runs."""
    stated = re.search(r"CUDA Version\s*: (\d+)", _nvidia_smi())
    return int(stated[1]) if stated else None


def host_memory() -> int:
    """Bytes, within a container's limit."""
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):  # There is none, or it is "max".
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total
