"""VeRL's synchronous trainer, with our rollouts, checkpoint marks and log, and without the passes it can do without."""

import itertools
import logging
import math
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import ray
import torch
import transfer_queue as tq
from anyio.from_thread import BlockingPortal
from omegaconf import DictConfig
from verl.trainer.ppo.v1 import get_trainer_cls
from verl.utils.config import omega_conf_to_dataclass
from verl.utils.debug import marked_timer
from verl.utils.tensordict_utils import list_of_dict_to_tensordict

from codiq_rl.config import Role
from codiq_rl.llm.tokens import ChatFormat, Sample
from codiq_rl.records import Usage
from codiq_rl.spending import Ledger, current_ledger
from codiq_rl.training import checkpoints
from codiq_rl.training.engine_check import mismatch
from codiq_rl.training.on_policy import is_on_policy, on_policy_loss
from codiq_rl.training.rollouts import Group, Rollouts
from codiq_rl.training.step_log import StepLog
from codiq_rl.training.verl_config import ranks
from reward.scoring import Score, Scorer

log = logging.getLogger(__name__)

SAMPLES_LOGGED = 8


def _trajectory(uid: str, group: Group, sample: Sample, score: Score) -> dict[str, Any]:
    """A sample in the form that VeRL's own agent loop stores."""
    tokens, mask = torch.tensor(group.prompt + sample.tokens), torch.tensor(sample.sampled)
    rewards = torch.zeros(len(mask))
    rewards[-1] = score.value
    return {
        "uid": uid,
        "prompts": tokens[: len(group.prompt)],
        "responses": tokens[len(group.prompt) :],
        "input_ids": tokens,
        "position_ids": torch.arange(len(tokens)),
        "response_mask": mask,
        "loss_mask": mask,
        "rollout_log_probs": torch.tensor(sample.log_probs),
        "rm_scores": rewards,
        "num_turns": 2,
    }


def _fill_to_full_length(group: Group, rollout: DictConfig) -> None:
    """Adds tokens that take memory and no part in the loss to two samples, as many as a planned micro-batch holds."""
    for filler, sample in enumerate(group.samples[:2], 1):
        missing = rollout.prompt_length + rollout.response_length - len(group.prompt) - len(sample.tokens)
        sample.tokens += [filler] * missing
        sample.log_probs += [0.0] * missing
        sample.sampled += [0] * missing


def _check_engine(worker: Any) -> str | None:
    return mismatch(next(iter(worker.worker_dict.values())).actor.engine)


class GrpoTrainer(get_trainer_cls("sync")):  # type: ignore[misc]
    def __init__(
        self,
        config: DictConfig,
        role: Role,
        scorer: Scorer,
        portal: BlockingPortal,
        step_log: StepLog,
        shared_prefix: bool,
        full_length: bool = False,
    ) -> None:
        # VeRL would delete an old checkpoint before the new one is known to be whole.
        self.keep, config.trainer.max_actor_ckpt_to_keep = config.trainer.max_actor_ckpt_to_keep, None
        super().__init__(config=config)
        self.role, self.scorer, self.portal, self.step_log = role, scorer, portal, step_log
        self.shared_prefix, self.full_length, self.on_policy = shared_prefix, full_length, is_on_policy(config)
        self.ledger, self._at_cap = current_ledger.get(), False
        if self.ledger:
            self.ledger.check()
            self.ledger.stops_calls = False

    def run(self) -> None:
        datasets.disable_progress_bars()
        self._wait_for_gpus()
        with ThreadPoolExecutor(1) as aside:  # Both mostly wait for new processes to import torch.
            queue = aside.submit(tq.init, self.config.transfer_queue)
            self.init()
            queue.result()
        actor_rollout = self.config.actor_rollout_ref
        if self.on_policy:
            loss = partial(on_policy_loss, config=omega_conf_to_dataclass(actor_rollout.actor))
            self.actor_rollout_wg.set_loss_fn(loss)
        if checkpoint := self.config.trainer.resume_from_path:
            self.scorer.load(Path(checkpoint))
        chat = ChatFormat(actor_rollout.model.path)
        self.rollouts = Rollouts(actor_rollout.rollout, self.role, chat, self.get_llm_client(), self.scorer)
        try:
            self.fit(agent_loop_manager=None)
        finally:
            self.portal.call(self.rollouts.stop)
        self.logger.finish()
        self._release()

    def _wait_for_gpus(self) -> None:
        """VeRL would give up if other jobs hold them."""
        for second in itertools.count():
            if (free := ray.available_resources().get("GPU", 0)) >= ranks(self.config):
                return
            if second % 600 == 2:
                log.info("Waiting for %d GPUs; other jobs leave %d free.", ranks(self.config), free)
            time.sleep(1)

    def on_init_end(self) -> None:
        """The rollout servers are still asleep here, so the check has the GPUs to itself."""
        if self.shared_prefix:
            reason, *_ = ray.get(
                [worker.__ray_call__.remote(_check_engine) for worker in self.actor_rollout_wg.workers]
            )
            if reason:
                log.warning("Using VeRL's stock engine instead of shared-prefix training: %s.", reason)
                self.shared_prefix = False
        super().on_init_end()

    def _release(self) -> None:
        """Frees the workers and their devices, for the export and the next level of a curriculum."""
        tq.close()
        servers = [server for replica in self.llm_server_manager.get_replicas() for server in replica.servers]
        for actor in (*servers, *self.actor_rollout_wg.workers):
            ray.kill(actor)
        for pool in self.resource_pool_manager.resource_pool_dict.values():
            for placement in pool.pgs:
                ray.util.remove_placement_group(placement)

    def on_train_begin(self) -> None:
        self.logger.logger["codiq"] = self.step_log

    def prepare_step(self) -> dict[str, float]:
        """Generates and scores the step's samples, and hands the finished groups to VeRL's replay buffer."""
        if self.ledger and self._at_cap:
            self.ledger.check()
        with marked_timer("gen", self.timing_raw):
            batch = self._next_train_batch()
            columns = {name: list(batch[name]) for name in ("prompt", "data_source", "reward_model", "extra_info")}
            rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
            groups, self.reward_metrics = self._collect(rows, validate=False)
        if self.ledger and self.ledger.exhausted:  # The next step will not begin, so this one is saved.
            self.config.trainer.save_freq, self._at_cap = 1, True
        keys, tags, trajectories = [], [], []
        step = {"global_steps": self.global_steps}
        versions = {"min_global_steps": self.global_steps - 1, "max_global_steps": self.global_steps - 1}
        uids = [f"{self.global_steps}-{index:06}" for index in range(self.config.data.train_batch_size)]
        if self.full_length and self.global_steps == self.total_training_steps:
            for group in groups[:: max(1, len(groups) // ranks(self.config))]:
                _fill_to_full_length(group, self.config.actor_rollout_ref.rollout)
        for uid, group in zip(uids, groups, strict=False):  # A dropped group's uid finishes with no samples.
            for index, (sample, score) in enumerate(zip(group.samples, group.scores, strict=True)):
                keys.append(f"{uid}_{index}_0")
                tags.append(
                    {"status": "success", "seq_len": len(group.prompt) + len(sample.tokens), **step, **versions}
                )
                trajectories.append(_trajectory(uid, group, sample, score))
        tq.kv_batch_put(keys, "train", fields=list_of_dict_to_tensordict(trajectories), tags=tags)
        tq.kv_batch_put(uids, "train", tags=[{"is_prompt": True, "status": "finished", **step} for _ in uids])
        self._log_samples(groups)
        return {}

    def _collect(self, rows: list[dict[str, Any]], validate: bool) -> tuple[list[Group], dict[str, float]]:
        unload = None if validate or self.config.actor_rollout_ref.rollout.name != "in_process" else self._unload
        groups, metrics = self.portal.call(self.rollouts.collect, rows, validate, unload)
        if self.ledger:
            self._spend(self.ledger, groups)
        waits = {name: metrics.pop(f"seconds/{name}", 0.0) for name in ("rollouts", "judges")}
        if not validate:
            self.timing_raw.update(waits)
        prefix = "val/reward" if validate else "reward"
        return groups, {f"{prefix}/{name}": value for name, value in metrics.items()}

    async def _unload(self) -> None:
        """The judges and the update come next and need the memory, and then the servers get new weights anyway."""
        for replica in self.llm_server_manager.get_replicas():
            await replica.unload_weights()

    def _spend(self, ledger: Ledger, groups: list[Group]) -> None:
        read = sum(len(group.prompt) for group in groups)
        written = sum(len(sample.tokens) for group in groups for sample in group.samples)
        ledger.add("rollouts", Usage(prompt=read, completion=written), self.role)

    def _log_samples(self, groups: list[Group]) -> None:
        samples = [
            {"prompt": group.row["prompt"][-1]["content"], "text": s.text, "verdict": s.verdict, "reward": s.value}
            for group in groups
            for s in group.scores
        ]
        samples.sort(key=lambda sample: sample["reward"], reverse=True)
        samples = samples[:: math.ceil(len(samples) / SAMPLES_LOGGED)]
        self.step_log.log_samples(samples, self.global_steps)
        table = [(sample["prompt"], sample["text"], sample["reward"]) for sample in (samples[0], samples[-1])]
        self.validation_generations_logger.log(self.config.trainer.logger, table, self.global_steps)

    def _validate(self) -> dict[str, float]:
        self.on_train_begin()
        return self._collect([self.val_dataset[row] for row in range(len(self.val_dataset))], validate=True)[1]

    def _balance_batch(self, batch: Any, metrics: dict[str, Any], **options: Any) -> Any:
        batch = super()._balance_batch(batch, metrics, **options)
        if self.shared_prefix:  # Balancing by length scatters each group over the ranks, and its prompt with it.
            batch.reorder(sorted(range(len(batch)), key=batch.keys.__getitem__))
        return self._marked(batch)

    def _marked(self, batch: Any) -> Any:
        actor = self.config.actor_rollout_ref.actor
        only_advantages = not (actor.use_kl_loss or actor.entropy_coeff) and actor.policy_loss.loss_mode == "vanilla"
        skip = only_advantages and not self.full_length
        batch.extra_info.update(shared_prefix=self.shared_prefix, skip_zero_advantage=skip)
        return batch

    def _compute_old_log_prob(self, batch: Any, metrics: dict[str, Any]) -> Any:
        if not self.on_policy:
            return self._marked(super()._compute_old_log_prob(batch, metrics))
        # A stand-in, which the advantage step wants to find and `on_policy_loss` replaces.
        data = tq.kv_batch_get(batch.keys, batch.partition_id, select_fields=["rollout_log_probs"])
        tq.kv_batch_put(batch.keys, batch.partition_id, fields=data.rename_key_("rollout_log_probs", "old_log_probs"))
        return batch

    def _compute_advantage(self, batch: Any, metrics: dict[str, Any]) -> Any:
        # On policy, what VeRL measures here would compare the stand-in with itself.
        return self._marked(super()._compute_advantage(batch, {} if self.on_policy else metrics))

    def _compute_metrics(self, batch: Any, metrics: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        metrics.update(self.reward_metrics, shared_prefix=self.shared_prefix)
        passes = ("old_log_prob", "ref", "update_actor", "update_weights")
        self.timing_raw["update"] = sum(self.timing_raw.get(name, 0.0) for name in passes)
        super()._compute_metrics(batch, metrics, *args, **kwargs)

    def _save_checkpoint(self) -> None:
        super()._save_checkpoint()
        folder = Path(self.config.trainer.default_local_dir, f"global_step_{self.global_steps}")
        self.scorer.save(folder)
        checkpoints.mark_complete(folder, self.keep)
