"""Recipes, arguments and dry runs."""

import subprocess
import sys

import pytest

from codiq_rl.config.loading import load_config, recipe_names
from codiq_rl.errors import CodiqError
from codiq_rl.training.verl_config import grpo_config
from tests.toy import ROOT, run


@pytest.mark.slow
@pytest.mark.parametrize("for_gpus", [False, True])
def test_every_recipe_passes_verls_validation_in_a_dry_run(for_gpus, tmp_path):
    """VeRL is imported for one kind of device, and a dry run asks it only if a key of its own is set."""
    recipes = [name for name in recipe_names() if bool(load_config([f"recipe={name}"]).made_for) == for_gpus]
    arguments = ["dry_run=true", f"run_dir={tmp_path / 'run'}", "verl.trainer.total_epochs=1"]
    script = "import sys; from codiq_rl import train; from codiq_rl.config.loading import load_config"
    script += "".join(f"; train.main(load_config({[f'recipe={name}', *arguments]}))" for name in recipes)
    printed = subprocess.check_output([sys.executable, "-c", f"{script}; assert 'verl' in sys.modules"], cwd=ROOT)
    assert all(f"recipe: {name}\n".encode() in printed for name in recipes)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_verls_validation_is_real():
    assert "VeRL rejects" in run(
        "train", "dry_run=true", "verl.actor_rollout_ref.actor.use_dynamic_bsz=false", ok=False
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mine_frontier", "train", "generate_corpus"])
def test_a_gpu_recipe_without_gpus_names_the_cpu_recipe(name, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "grpo_smol_cpu" in run(name, "recipe=grpo_qwen3_8b", f"run_dir={tmp_path}", ok=False)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("generator.modle=x", "Did you mean generator.model"),
        ("+surprise=1", "Unknown key surprise"),
        ("limit=0", "limit: Input should be greater"),
        ("generator=x", "group of keys"),
        ("recipe=nothing", "grpo_smol_cpu"),
        ("--limit", "key=value"),
        ("verl.trainer.total_steps=3", "Did you mean verl.trainer.total_"),
        ("verl.custom_reward_function.path=x.py", "no effect"),
        ("verl.algorithm.rollout_correction.score_centering=true", "only the sampled token"),
        ("verl.actor_rollout_ref.rollout.n=1", "compares samples"),
    ],
)
def test_a_mistake_is_named(argument, message):
    with pytest.raises(CodiqError, match=message):
        config = load_config([argument])
        grpo_config(config, config.generator)


def test_any_verl_key_can_be_set_and_new_ones_added():
    config = load_config(
        ["verl.actor_rollout_ref.actor.optim.lr=3e-5", "+verl.actor_rollout_ref.rollout.engine_kwargs.vllm.x=2"]
    )
    verl = grpo_config(config, config.generator).actor_rollout_ref
    assert (verl.actor.optim.lr, verl.rollout.engine_kwargs.vllm.x) == (3e-5, 2)


@pytest.mark.parametrize("path", ["my seeds (é).csv", "data/*.jsonl", "a,b=c.jsonl", r"C:\data\seeds.csv"])
def test_paths_need_no_quoting(path):
    assert load_config([f"seeds={path}"]).seeds == [path]


@pytest.mark.parametrize(
    "text", ["2027_01_04", "3.10", "007", "1e3", "true", "[1,2]", "{a:1}", "a, b", "f(x)", r"${n \choose 2}$", r"\${x}"]
)
def test_text_is_read_as_typed(text):
    config = load_config([f"run_dir={text}", f"generator.model={text}", f"generator.tokenizer={text}"])
    assert str(config.run_dir) == config.generator.model == config.generator.tokenizer == text


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("[q (1).jsonl]", ["q (1).jsonl"]),
        ("[é.csv, 2027_01,3.10]", ["é.csv", "2027_01", "3.10"]),
        ("""['a,b.csv', "c.csv",it's.csv]""", ["a,b.csv", "c.csv", "it's.csv"]),
        ("[ab]*.csv", ["[ab]*.csv"]),
        ("[]", []),
        ("null", []),
    ],
)
def test_lists_are_read_as_typed(text, items):
    assert load_config([f"seeds={text}"]).seeds == items


def test_other_types_and_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    config = load_config(["run_dir=~/x", "generator.model=~/m", "generator.gpus=[0,1]", "generator.tokenizer=null"])
    assert (config.run_dir, config.generator.model) == (tmp_path / "x", str(tmp_path / "m"))
    assert (config.generator.gpus, config.generator.tokenizer) == ([0, 1], None)
    assert str(load_config(["seed=3", "run_dir=runs/${seed}"]).run_dir) == "runs/3"


def test_the_ranker_follows_the_verifier_only_while_it_is_the_same_model():
    url = "verifier.url=[http://a/v1,http://b/v1]"
    assert load_config([url]).ranker.url == ["http://a/v1", "http://b/v1"]
    assert load_config([url, "ranker.model=other"]).ranker.url == []


def test_a_users_recipe_builds_on_a_shipped_one(tmp_path):
    (tmp_path / "mine.yaml").write_text("defaults: [grpo_qwen3_8b, _self_]\ngenerator: {max_tokens: 20000}\n")
    generator = load_config([f"recipe={tmp_path / 'mine.yaml'}"]).generator
    assert (generator.model, generator.max_tokens) == ("Qwen/Qwen3-8B", 20000)


def test_the_trained_generator_is_used_unless_another_is_asked_for(tmp_path):
    def generator(*arguments):
        return load_config([f"run_dir={tmp_path}", *arguments]).with_trained_generator().generator.model

    assert generator() == load_config().generator.model
    (tmp_path / "generator").mkdir()
    (tmp_path / "generator" / "trained_from.txt").write_text("base\n")
    assert generator() == generator("generator.model=base") == str(tmp_path / "generator")
    assert generator("generator.model=other") == "other"


@pytest.mark.slow
def test_no_command_imports_torch_to_show_its_help():
    names = [path.stem for path in (ROOT / "codiq_rl").glob("*.py") if "cli.run(" in path.read_text()]
    script = "; ".join(
        [*(f"import codiq_rl.{name}" for name in names), "import sys; assert 'torch' not in sys.modules"]
    )
    assert len(names) >= 10 and subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0
    own = run("generate_corpus", "--help")
    assert "target.band" in own and "curriculum.levels" not in own and len(own.splitlines()) < 40
    assert "verifier.url" in run("mine_frontier", "--help", "verifier")
    assert "curriculum.levels" in run("mine_frontier", "--help", "all")
