"""A run folder that commit 5d7dff4 wrote stays usable by every later stage, and none of it needs a model."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from codiq_rl import bench, build_curriculum, evaluate, generate_corpus, mine_frontier, prepare_seeds, storage
from codiq_rl.config.loading import load_config
from codiq_rl.errors import CodiqError
from codiq_rl.training.step_log import StepLog
from data_prep.curriculum.builder import dataset_folder, read_summary, replaced_folder
from tests.scripted import ScriptedServer
from tests.test_cleaning import chain
from tests.test_curriculum import rows
from tests.test_report import write_report
from tests.test_student import course, stage_rows

pytestmark = pytest.mark.anyio

RELEASED = Path(__file__).with_name("released") / "5d7dff4"
KEPT = ["seeds.jsonl", "*/chains.*", "curriculum/labels.*", "evaluation/*/answers.*"]


@pytest.fixture
def folder(tmp_path):
    yield shutil.copytree(RELEASED, tmp_path / "run")
    for path in (path for pattern in KEPT for path in RELEASED.glob(pattern)):
        assert (tmp_path / "run" / path.relative_to(RELEASED)).read_bytes() == path.read_bytes()


@pytest.fixture
def configure(folder, tiny_model):
    """Every role is on a server, which must get no request."""
    with ScriptedServer(lambda body: "") as server:
        fixed = [f"run_dir={folder}", f"generator.tokenizer={tiny_model}", "curriculum.decontaminate=[]"]
        fixed += [f"{role}.url={server.url}" for role in ("generator", "verifier", "solver")]
        yield lambda *arguments: load_config([*fixed, "verl.data.max_prompt_length=9999", *arguments])
    assert not server.keys_seen


async def test_the_demos_commands_take_its_chains_as_they_are(configure, folder, capsys, caplog):
    config = configure("limit=24", "evolution.max_rounds=3")
    prepare_seeds.main(config)
    await mine_frontier.main(config)
    for name in ("train.parquet", "val.parquet"):
        new, old = (pq.read_table(run / "frontier" / name)["extra_info"].to_pylist() for run in (folder, RELEASED))
        assert [row["questions"] for row in new] == [row["questions"] for row in old]
    await generate_corpus.main(config)
    assert "24 chains, 23 accepted questions" in capsys.readouterr().out
    assert caplog.text.count("from an earlier version") == 2


@pytest.mark.parametrize(
    ("command", "argument", "message"),
    [
        (generate_corpus, "evolution.max_rounds=8", "max_rounds: was 3, is 8"),
        (mine_frontier, "generator.model=other", "generator.model: was 'HuggingFaceTB/SmolLM2-360M"),
        (build_curriculum, "curriculum.samples=16", "samples: was 4, is 16"),
    ],
)
async def test_an_argument_that_asks_for_other_work_is_not_ignored(configure, command, argument, message):
    with pytest.raises(CodiqError, match=f"{message}(.|\n)*without those settings"):
        await command.main(configure(argument))


async def test_a_generator_trained_since_is_not_taken_for_the_corpuss(folder, tiny_model):
    shutil.copytree(tiny_model, folder / "generator")
    with pytest.raises(CodiqError, match=r"generator\.model: was 'folder@83da"):
        await generate_corpus.main(load_config([f"run_dir={folder}"]))


def test_training_afresh_keeps_its_logs(folder):
    log = StepLog(folder, resumed_at=0, steps=1)
    for path in (log.metrics, log.samples):
        [kept] = folder.glob(f"{path.stem}.*.jsonl")
        assert (kept.read_bytes(), path.read_bytes()) == ((RELEASED / path.name).read_bytes(), b"")


async def test_new_chains_do_not_join_old_ones_and_the_refusal_says_how_to_go_on(tmp_path, tiny_model, caplog):
    folder = shutil.copytree(RELEASED, tmp_path / "run")
    fixed = [f"run_dir={folder}", f"generator.tokenizer={tiny_model}", "verl.data.max_prompt_length=9999"]
    with pytest.raises(CodiqError, match="16 of the 40 seeds have no chain") as refusal:
        await mine_frontier.main(load_config([*fixed, "seeds=builtin", "limit=40"]))
    advice = next(word for word in str(refusal.value).split() if word.startswith("frontier.chains="))
    await mine_frontier.main(load_config([*fixed, advice.rstrip(".")]))
    storage.require_current(folder / "frontier")

    storage.write_records(tmp_path / "new.jsonl", [chain("New?")])
    await mine_frontier.main(
        load_config([*fixed, f"frontier.chains=[{folder}/corpus/chains.jsonl,{tmp_path}/new.jsonl]"])
    )
    assert "1 of the 2 files of chains were judged by an earlier version" in caplog.text


async def test_its_labels_give_a_curriculum_and_its_data_set_is_kept(configure, folder):
    config = configure("curriculum.levels=1")
    old, old_rows = read_summary(config), {row["id"]: row for row in rows(config)}
    await build_curriculum.main(config)
    new = read_summary(config)
    assert (old.format, new.format, new.samples, new.models["solver"]) == (1, 2, 4, old.models["solver"])
    assert sorted(row["round"] for row in rows(config)) == [0] * 6 + [1] * 2
    assert all(row["answer"] == old_rows[row["id"]]["answer"] for row in rows(config))
    assert "questions have no label" in (dataset_folder(config) / "README.md").read_text()
    assert pq.read_table(replaced_folder(config, old.fingerprint) / "rl").num_rows == len(old_rows)


async def test_an_interrupted_labelling_is_used_only_on_request(configure, folder):
    shutil.rmtree(folder / "curriculum" / "dataset")
    with pytest.raises(CodiqError, match=r"have no label(.|\n)*curriculum.partial=true"):
        await build_curriculum.main(configure())
    await build_curriculum.main(configure("curriculum.partial=true"))
    assert rows(configure())


@pytest.mark.parametrize("form", ["sft", "rl"])
def test_a_student_can_train_on_its_data_set(folder, tiny_model, form):
    stages = stage_rows(course(folder, tiny_model, form, "verl.data.train_batch_size=2"))
    assert {name: len(found) for name, found in stages.items()} == {"L1": 3, "L2": 2, "L3": 2}


async def test_its_evaluation_stays_beside_a_new_one_and_the_report_shows_all(folder):
    before = write_report(folder)
    assert all(part in before for part in ("24 chains", "gsm_test.jsonl", "weak_agreement", "reward/mean"))
    with ScriptedServer(lambda body: r"\boxed{16}") as server:
        arguments = [f"run_dir={folder}", f"sets={folder}/curriculum/dataset/rl/L1.parquet", f"url={server.url}"]
        arguments += ["question_key=prompt", "answer_key=reward_model", "model=newer"]
        await evaluate.main(load_config(arguments, evaluate.EvaluateConfig))
    old, new = (json.loads((run / "evaluation" / "results.json").read_text()) for run in (RELEASED, folder))
    assert new["earlier"][0]["sets"]["gsm_test.jsonl"].items() >= old["sets"]["gsm_test.jsonl"].items()
    after = write_report(folder)
    assert all(part in after for part in ("newer", "Earlier: runs/demo/student", "gsm_test.jsonl"))
    assert after.count("earlier version&#39;s grading rules") == 1


def test_bench_reads_its_chains(folder):
    config = load_config([f"run_dir={folder}", "limit=400"], bench.BenchConfig)
    mined = {json.loads(line)["id"] for line in (folder / "seeds.jsonl").open()}
    drawn = {seed.id for seed in bench.draw_seeds(config)}
    assert drawn and not drawn & mined
    assert len(bench.draw_set(str(folder / "corpus" / "chains.jsonl"), 100, [])) == 13
