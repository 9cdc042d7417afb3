"""Every GPU recipe, on a real vLLM engine. docs/training.md lists what a CPU makes differ."""

import json
import shutil
from statistics import fmean

import pytest

from codiq_rl.config.loading import load_config, recipe_names
from codiq_rl.judges import Judges
from codiq_rl.llm.sizes import size_of
from codiq_rl.planning.placement import place
from codiq_rl.spending import read_spending
from codiq_rl.storage import flatten
from tests.rehearsal.models import save_qwen3, save_verifier
from tests.scripted import ScriptedServer
from tests.scripted_judge import judge
from tests.toy import difficulty, run, seed_question

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800), pytest.mark.usefixtures("cpu_node")]

ACTOR = "verl.actor_rollout_ref"
REHEARSED = {
    "grpo_qwen3_8b",
    "grpo_qwen3_8b_solve",
    "grpo_qwen3_1gpu",
    "curriculum_sft_qwen3_4b",
    "curriculum_grpo_qwen3_4b",
}
SHORTER = {"max_tokens": 48, "context": 2048, "concurrency": 16, "dtype": "bfloat16"}
FOR_SFT = {
    "verl.data.max_length": 2048,
    "verl.model.override_config.+attn_implementation": "sdpa",
    "verl.engine.use_torch_compile": False,
}
FOR_GRPO = {
    "verl.data.max_prompt_length": 1024,
    f"{ACTOR}.model.override_config.+attn_implementation": "sdpa",
    f"{ACTOR}.actor.fsdp_config.use_torch_compile": False,
    f"{ACTOR}.ref.fsdp_config.use_torch_compile": False,
    f"{ACTOR}.rollout.+enable_sleep_mode": False,
    f"{ACTOR}.rollout.enforce_eager": True,
    f"{ACTOR}.rollout.engine_kwargs.vllm.+distributed_executor_backend": "uni",
    f"{ACTOR}.rollout.checkpoint_engine.update_weights_bucket_megabytes": 16,
}


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """For a real Qwen3's name, the folder of a tiny one whose head is tied if the real one's is."""
    folder = tmp_path_factory.mktemp("qwen3")

    def stand_in(model):
        tied = size_of(model).tie_word_embeddings
        taught = folder / ("tied" if tied else "untied")
        if not taught.exists():
            save_qwen3(taught, tied)
        return shutil.copytree(taught, folder / model, dirs_exist_ok=True)

    return stand_in


@pytest.fixture(scope="session")
def verifier(tiny, tmp_path_factory):
    return save_verifier(tiny("Qwen/Qwen3-32B"), tmp_path_factory.mktemp("verifier"))


@pytest.fixture
def ranker():
    """A tiny model can't tell which question is harder, so a rule does."""
    with ScriptedServer(judge(difficulty=difficulty)) as server:
        yield server.url


@pytest.fixture
def arguments_for(tiny, ranker, tmp_path):
    def arguments(recipe, ranks):
        real = load_config([f"recipe={recipe}"])
        real = real.with_keys({"hardware": real.made_for})
        seeds = tmp_path / "seeds.jsonl"
        seeds.write_text("".join(json.dumps({"question": seed_question(n), "answer": 4}) + "\n" for n in range(10, 30)))
        keys = {"recipe": recipe, "run_dir": tmp_path / "run", "seeds": seeds, "ranker.url": ranker}
        keys |= {"evolution.prompt": "strategies_short", "judges.audit": False, "verl.trainer.device": "cpu"}
        keys |= FOR_SFT if real.sft else FOR_GRPO
        for name in ("generator", "verifier", "solver", "student"):
            keys[f"{name}.model"] = tiny(real.role(name).model)
            keys |= {f"{name}.{key}": value for key, value in SHORTER.items()}
            if real.role(name).thinking_budget:
                keys[f"{name}.thinking_budget"] = 8
        # The offloading is that of the real models' plan. Each replica costs a start, so each role gets one.
        planned = place(real, Judges.roles(real) if real.task == "generator" else (), training=True)
        keys |= {f"verl.{key}": value for key, value in flatten(planned.verl).items() if key.endswith("_offload")}
        last = 0 if real.made_for.startswith("1x") else 2
        keys |= {"generator.gpus": [0], "student.gpus": [0], "verifier.gpus": [last], "solver.gpus": [last]}
        keys["verl.trainer.n_gpus_per_node"] = ranks
        return [f"{key}={value}" for key, value in keys.items()]

    return arguments


def steps_in(folder):
    (metrics,) = folder.rglob("metrics.jsonl")
    steps = [json.loads(line) for line in metrics.read_text().splitlines()]
    return [step for step in steps if "timing_s/step" in step]


@pytest.fixture
def rehearse(arguments_for, tmp_path):
    def start(recipe, ranks, *arguments):
        printed = run("rehearse", *arguments_for(recipe, ranks), *arguments)
        print(printed)
        assert "The rehearsal passed" in printed and " hours\n" in printed and "stock engine instead" not in printed
        return steps_in(tmp_path / "run" / "rehearsal")

    return start


def assert_trains_on_policy(steps):
    assert [step["shared_prefix"] for step in steps] == [1] * (len(steps) - 1) + [0]
    assert all(step["actor/grad_norm"] > 0 and not step["reward/no_verdict"] for step in steps)
    assert max(step["actor/rollout_probs_diff_max"] for step in steps) < 0.3  # vLLM samples from the newest weights.
    assert steps[0]["actor/kl_loss"] < 1e-4 < steps[-1]["actor/kl_loss"]


def test_no_gpu_recipe_is_left_out():
    assert {name for name in recipe_names() if load_config([f"recipe={name}"]).made_for} == REHEARSED


def test_the_papers_recipe_learns_on_two_ranks(rehearse, verifier, tmp_path):
    steps = rehearse("grpo_qwen3_8b", 2, "steps=12", f"{ACTOR}.actor.optim.lr=4e-4", f"verifier.model={verifier}")
    assert_trains_on_policy(steps)
    rewards = [step["reward/mean"] for step in steps]
    # Four steps in a row, and not the last: once every reply is the same hard words, the rule against repeats bites.
    assert max(fmean(rewards[start : start + 4]) for start in range(5, 10)) > fmean(rewards[:3]) + 0.12
    assert all(step[f"timing_s/{wait}"] > 0 for step in steps for wait in ("rollouts", "judges", "update"))
    measured = json.loads((tmp_path / "run" / "rehearsal.json").read_text())["measurements"]
    assert {found["role"] for found in measured} == {"generator", "verifier", "ranker", "training", "solver", "student"}
    assert [path.name for path in (tmp_path / "run").iterdir() if not path.name.startswith("rehearsal")] == [
        "spent.jsonl"
    ]


def test_one_gpu_trains_lora_with_its_kl_loss(rehearse, verifier):
    steps = rehearse("grpo_qwen3_1gpu", 1, "steps=2", f"{ACTOR}.actor.optim.lr=1e-3", f"verifier.model={verifier}")
    assert_trains_on_policy(steps)


def test_the_solving_recipe_plays_itself_for_a_band(arguments_for, tiny, tmp_path):
    """The judge, the solver and the student are one model, so that a stage starts one server for them all."""
    judge = tiny("Qwen/Qwen3-32B")
    small = ["limit=8", "iterations=1", "evolution.max_rounds=1", "frontier.min_rounds=0", "frontier.every_chain=true"]
    small += ["verl.data.train_batch_size=4", "verl.trainer.total_training_steps=2", "verl.trainer.logger=[]"]
    band = [
        "target.band=[0.0,0.8]",
        "target.samples=8",
        "target.retries=1",
        f"student.model={judge}",
        "student.gpus=[2]",
    ]
    print(printed := run("self_play", *arguments_for("grpo_qwen3_8b_solve", 1), *small, *band))
    assert "held-out seeds into the band" in printed
    steps = steps_in(tmp_path / "run" / "iteration-1")
    assert len(steps) == 2 and all(step["actor/grad_norm"] > 0 and step["shared_prefix"] for step in steps)
    assert any("reward/pass_rate" in step for step in steps)
    spent = {entry.role for entry in read_spending(tmp_path / "run") if entry.stage == "iteration-1/train"}
    assert spent == {"rollouts", "verifier", "ranker", "solver", "student"}


def test_the_students_sft(rehearse):
    steps = rehearse("curriculum_sft_qwen3_4b", 1)
    assert len(steps) == 2 and all(step["train/grad_norm"] > 0 for step in steps)


def test_the_students_grpo(rehearse):
    fallible = [f"{ACTOR}.rollout.temperature=1", f"{ACTOR}.rollout.top_p=1"]  # Or a group is all right.
    assert_trains_on_policy(rehearse("curriculum_grpo_qwen3_4b", 1, f"{ACTOR}.actor.optim.lr=3e-4", *fallible))
