"""Chooses the GPUs for each model of a stage, or refuses with the arithmetic and with what would fit.

The stage's first model, or the training, gets a node's first GPUs, and the judges get the rest. Of the splits that fit,
the one nearest to the split of the work is taken. Keys that the user has set are kept.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

from codiq_rl.config import DEFAULT_RECIPE, Config
from codiq_rl.errors import CodiqError
from codiq_rl.llm.sizes import GB
from codiq_rl.planning.node import Hardware, hardware_for
from codiq_rl.planning.tenants import InProcess, Served, Spot, Tenant, Training

USUAL_SHARE, LARGEST_SHARE = 0.9, 0.95
"""Of a GPU's memory, for all that runs on it."""
SMALLER_JUDGE, SMALLER_GENERATOR = "Qwen/Qwen3-8B", "Qwen/Qwen3-1.7B"


@dataclass
class Layout:
    hardware: Hardware
    spots: dict[Tenant, Spot]

    def need(self, tenant: Tenant) -> float:
        return sum(tenant.needs(self.spots[tenant]).values())

    def on(self, gpu: int) -> list[Tenant]:
        return [tenant for tenant, spot in self.spots.items() if gpu in spot.gpus]

    def room(self, tenant: Tenant) -> float:
        """The bytes that it may take. Tenants of one GPU divide what the user has not given away by their needs."""
        memory = self.hardware.memory

        def on_gpu(gpu: int) -> float:
            given = sum(other.share or 0 for other in self.on(gpu))
            needed = sum(self.need(other) for other in self.on(gpu) if not other.share)
            share = USUAL_SHARE if needed <= (USUAL_SHARE - given) * memory else LARGEST_SHARE
            return (share - given) * memory * self.need(tenant) / needed

        return tenant.share * memory if tenant.share else min(map(on_gpu, self.spots[tenant].gpus))

    @property
    def shortfall(self) -> float:
        """Bytes; it fits unless this is positive."""
        promised = max(sum(tenant.share or 0 for tenant in self.on(gpu)) for gpu in range(self.hardware.count))
        return max((promised - 1) * self.hardware.memory, *(self.need(t) - self.room(t) for t in self.spots))

    @property
    def rank(self) -> tuple[float, ...]:
        """Lower is better: weights that leave room for a cache, no idle GPU, the balance, narrow replicas."""
        first, *judges = self.spots
        work, imbalance = sum(tenant.work for tenant in self.spots), 0.0
        for side in ([first], judges):
            gpus = {gpu for tenant in side for gpu in self.spots[tenant].gpus}
            imbalance += abs(len(gpus) / self.hardware.count - sum(tenant.work for tenant in side) / work)
        widths = {tenant: spot.tensor_parallel for tenant, spot in self.spots.items()}
        cramped = sum(2 * tenant.size.parameters / width > self.room(tenant) / 2 for tenant, width in widths.items())
        idle = sum(not self.on(gpu) for gpu in range(self.hardware.count))
        return cramped, idle, round(imbalance, 6), sum(widths.values())

    @property
    def settings(self) -> dict[str, Any]:
        parts = (tenant.settings(spot, self.room(tenant), self.hardware.memory) for tenant, spot in self.spots.items())
        return {key: value for part in parts for key, value in part.items()}

    def arithmetic(self, tenant: Tenant) -> str:
        spot = self.spots[tenant]
        parts = " + ".join(f"{size / GB:.0f} for {use}" for use, size in tenant.needs(spot).items())
        return (
            f"{tenant.name} ({tenant.model}) on {gpu_names(spot.gpus)} needs {self.need(tenant) / GB:.0f} GB on each "
            f"({parts}), and would get {max(0, self.room(tenant)) / GB:.0f}"
        )


def gpu_names(gpus: Sequence[int]) -> str:
    if len(gpus) == 1:
        return f"GPU {gpus[0]}"
    consecutive = list(gpus) == list(range(gpus[0], gpus[-1] + 1))
    return f"GPUs {gpus[0]}-{gpus[-1]}" if consecutive else f"GPUs {','.join(map(str, gpus))}"


def place[C: Config](config: C, roles: Sequence[str], training: bool = False) -> C:
    """The settings, with the placement of these roles and of the training filled in."""
    if config.placed or not (layout := plan_layout(config, roles, training)):
        return config
    return config.with_keys(layout.settings, placed=True)


def plan_layout(config: Config, roles: Sequence[str], training: bool = False) -> Layout | None:
    """None if nothing needs a GPU."""
    if not config.made_for:
        if config.hardware:
            raise CodiqError(f"hardware= describes GPUs, and recipe {config.recipe} uses none. Try grpo_qwen3_8b.")
        return None
    hardware = hardware_for(config)
    try:
        return _best(config, _tenants(config, roles, training), hardware)
    except _DoesNotFit as error:
        remedies = list(_remedies(config, roles, training, hardware)) or [f"recipe={DEFAULT_RECIPE}, without GPUs"]
        raise CodiqError(
            f"Recipe {config.recipe} does not fit {hardware}: {error}\nThis would fit:\n  " + "\n  ".join(remedies)
        ) from None


class _DoesNotFit(CodiqError):
    pass


def _tenants(config: Config, names: Sequence[str], training: bool) -> list[Tenant]:
    roles = {name: config.role(name) for name in names if not config.role(name).url}
    served, in_process = defaultdict(list), defaultdict(list)
    for name, role in roles.items():
        if role.gpus or (role.device == "auto" and name != "value"):
            # A role without GPUs of its own joins one that has the same model.
            gpus = next((r.gpus for r in (role, *roles.values()) if r.gpus and r.model == role.model), [])
            served[role.model, *gpus].append(name)
        elif role.device != "cpu":
            in_process[role.model].append(name)
    if config.ray_address and any(roles[name].device == "auto" for group in in_process.values() for name in group):
        raise CodiqError("Ray can't keep a GPU free for the value network. Set judges.value.device to one, or to cpu.")
    tenants: list[Tenant] = [Training(config)] if training else []
    tenants += [Served(config, group) for group in served.values()]
    return tenants + [InProcess(config, group) for group in in_process.values()]


def _best(config: Config, tenants: list[Tenant], hardware: Hardware) -> Layout | None:
    if not tenants:
        return None
    first, *judges = tenants
    for tenant in tenants:
        if tenant.gpus and max(tenant.gpus) >= hardware.count:
            raise _DoesNotFit(f"{tenant.name} is set to use {gpu_names(tenant.gpus)}.")
    layouts = []
    for split in range(1, hardware.count + 1):
        offered = range(split, hardware.count) or range(hardware.count)
        for spots in product(first.spots(range(split)), *(judge.spots(offered) for judge in judges)):
            layouts.append(Layout(hardware, dict(zip(tenants, spots, strict=True))))
    if not layouts:
        raise _DoesNotFit("the GPUs must divide an update's samples, and be a multiple of each tensor_parallel.")
    if not (apart := [layout for layout in layouts if _keeps_apart(config, layout)]):
        raise _DoesNotFit(
            f"{first.name} and {' and '.join(judge.name for judge in judges)} would be on the same GPUs. "
            "Without a Ray cluster they may share them, if you set the judges' gpu_memory."
        )
    if fitting := [layout for layout in apart if layout.shortfall <= 0]:
        return min(fitting, key=lambda layout: layout.rank)
    nearest = min(apart, key=lambda layout: layout.shortfall)
    raise _DoesNotFit("at best," + "".join(f"\n  {nearest.arithmetic(tenant)}." for tenant in tenants))


def _keeps_apart(config: Config, layout: Layout) -> bool:
    """Judges join the first tenant only on a single GPU or where the user says so. Ray gives out whole GPUs."""
    first, *judges = layout.spots
    if config.ray_address:
        return all(len(layout.on(gpu)) <= 1 for gpu in range(layout.hardware.count))
    neighbours = (judge for judge in judges if set(layout.spots[judge].gpus) & set(layout.spots[first].gpus))
    return layout.hardware.count == 1 or all(judge.share for judge in neighbours)


def _remedies(config: Config, roles: Sequence[str], training: bool, hardware: Hardware) -> Iterator[str]:
    """The smallest sets of changes after which the stage fits."""

    def fits(tenants: list[Tenant], count: int = hardware.count) -> Layout | bool:
        with suppress(_DoesNotFit):
            return _best(config, tenants, Hardware(count, hardware.memory)) or True
        return False

    released = _tenants(config, roles, training)
    for tenant in released:
        tenant.release()
    if isinstance(layout := fits(released), Layout):
        where = "; ".join(f"{tenant.name} on {gpu_names(spot.gpus)}" for tenant, spot in layout.spots.items())
        yield f"the planner's own choice, if you set no GPUs, shares or micro-batch: {where}"
        return
    changes = _changes(config, roles, training)
    for size in range(1, len(changes) + 1):
        found = []
        for texts in combinations(changes, size):
            keys = {key: value for text in texts for key, value in changes[text].items()}
            if fits(_tenants(config.with_keys(keys), roles, training)):
                found.append(" and ".join(texts))
        if found:
            yield from found
            break
    if count := next((count for count in range(hardware.count + 1, 9) if fits(released, count)), None):
        yield str(Hardware(count, hardware.memory))


def _changes(config: Config, roles: Sequence[str], training: bool) -> dict[str, dict[str, Any]]:
    """What saves memory, in words and as keys."""
    changes: dict[str, dict[str, Any]] = {}
    served = [name for name in roles if name != "value" and not config.role(name).url]
    if judges := [name for name in served if name not in ("generator", "student")] or served:
        changes[f"{judges[0]}.url=URL (a server elsewhere)"] = {f"{name}.url": ["elsewhere"] for name in judges}
        changes[f"{judges[0]}.model={SMALLER_JUDGE}"] = {f"{name}.model": SMALLER_JUDGE for name in judges}
    if config.task == "generator" and (training or "generator" in served):
        changes[f"generator.model={SMALLER_GENERATOR}"] = {"generator.model": SMALLER_GENERATOR}
    if training:
        keys = Training(config).keys
        lora, offload = f"verl.{keys['model']}.lora_rank", f"verl.{keys['engine']}.offload_policy"
        changes[f"{lora}=32 (LoRA)"] = {lora: 32}
        changes[f"{offload}=true (slow)"] = {offload: True}
    return changes
