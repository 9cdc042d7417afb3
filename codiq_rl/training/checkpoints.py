"""Which of VeRL's checkpoints are whole, resuming from one, and turning one into a Hugging Face folder."""

import logging
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from codiq_rl import storage
from codiq_rl.llm import weights
from codiq_rl.training.verl_config import ranks

log = logging.getLogger(__name__)

_WHOLE = "complete"


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("global_step_"))


def whole_checkpoints(folder: Path) -> list[Path]:
    """Oldest first. VeRL's own pointer to the latest one is not written atomically, so it is not used."""
    return sorted((mark.parent for mark in folder.glob(f"global_step_*/{_WHOLE}")), key=step_of)


def mark_whole(checkpoint: Path, keep: int | None) -> None:
    """Declares a checkpoint fit to resume from, and only then deletes all but the `keep` newest."""
    (checkpoint / _WHOLE).touch()
    kept = whole_checkpoints(checkpoint.parent)[-(keep or 0) :]
    for other in checkpoint.parent.glob("global_step_*"):
        if other not in kept:
            (other / _WHOLE).unlink(missing_ok=True)
            shutil.rmtree(other)


def resume(verl: DictConfig, model: DictConfig, steps: int, settings: Mapping[str, Any]) -> int:
    """Sets `verl` to run from its newest whole checkpoint up to `steps`, and returns the steps already done.

    A checkpoint restores its own learning rate and its place among the batches, whatever the config says. So the
    `settings`, and the others that the checkpoint was made with, must not have changed.
    """
    folder = Path(verl.trainer.default_local_dir)
    done = whole_checkpoints(folder)
    shape = {"lora": [model.lora_rank, model.lora_alpha], "batch": verl.data.train_batch_size, "ranks": ranks(verl)}
    pinned = {"model": weights.identity(model.path), **shape, **settings}
    storage.pin_settings(folder / "settings.json", pinned, started=bool(done))
    verl.trainer.resume_mode = "resume_path" if done else "disable"
    verl.trainer.resume_from_path = str(done[-1]) if done else None
    verl.trainer.total_training_steps = verl.trainer.total_epochs = steps  # VeRL stops at whichever comes first.
    if (start := step_of(done[-1]) if done else 0) < steps:
        log.info("Training %s, steps %d to %d", model.path, start + 1, steps)
    return start


def _read_shards(folder: Path) -> dict[str, Any]:
    import torch
    from torch.distributed.tensor import DTensor

    logging.getLogger("torch.distributed.device_mesh").setLevel(logging.ERROR)  # It misses the ranks' process group.
    files = {int(path.stem.rpartition("_")[2]): path for path in folder.glob("model_world_size_*_rank_*.pt")}
    ranks = {rank: torch.load(path, "cpu", weights_only=False, mmap=True) for rank, path in files.items()}
    whole = {}
    for name, tensor in ranks[0].items():
        if isinstance(tensor, DTensor):  # FSDP2 shards along the mesh's last dimension, and replicates along others.
            mesh = tensor.device_mesh.mesh
            holders = mesh.reshape(-1, mesh.shape[-1])[0].tolist()
            placement: Any = tensor.placements[-1]
            tensor = torch.cat([ranks[rank][name]._local_tensor for rank in holders], placement.dim)
        whole[name] = tensor
    return whole


def merge_lora(
    state: Mapping[str, Any], alpha: float, whole: Callable[[Any], Any] = lambda x: x
) -> Iterator[tuple[str, Any]]:
    """A state dict under transformers' own names, with any adapters added in. `whole` gathers a sharded tensor."""
    for name, tensor in state.items():
        if ".lora_" in name:
            continue
        layer, adapted, kind = name.partition(".base_layer.")
        weight = whole(tensor)
        if kind == "weight":
            down, up = (whole(state[f"{layer}.lora_{side}.default.weight"]).float() for side in "AB")
            weight = weight.float().addmm(up, down, alpha=alpha / len(down))
        yield (f"{layer}.{kind}" if adapted else name).removeprefix("base_model.model."), weight


def export(shards: Path, model: Any, output: Path, *, dtype: str = "auto", origin: str = "") -> None:
    """Writes the FSDP2 `shards` as a Hugging Face folder, LoRA merged. `model` is VeRL's model config."""
    from transformers import AutoModelForCausalLM, AutoTokenizer
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    base = weights.folder(model.path)
    network = AutoModelForCausalLM.from_pretrained(base, dtype=dtype)
    network.load_state_dict(dict(merge_lora(_read_shards(shards), model.lora_alpha)))
    with storage.replacing(output) as draft:
        network.save_pretrained(draft)
        AutoTokenizer.from_pretrained(base).save_pretrained(draft)
        (draft / "trained_from.txt").write_text(f"{origin or model.path}\n", encoding="utf-8")
