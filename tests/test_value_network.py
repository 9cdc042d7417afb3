"""The value network on a real, tiny model, and the commands that fit and measure the judges."""

import asyncio
import json
import random

import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from codiq_rl import calibrate, train_value_network
from codiq_rl.analysis import calibration
from codiq_rl.config.loading import load_config
from codiq_rl.errors import CodiqError
from codiq_rl.jobs import Job, current_job
from codiq_rl.judges import Judges, fitting, value
from codiq_rl.records import Seed
from codiq_rl.roles import open_models
from data_prep import labelled
from data_prep.spoiling import spoiled
from reward.audit import audit
from tests.scripted import ScriptedServer
from tests.scripted_judge import judge


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def question(level, seed):
    """Its level is the number of primes among five words."""
    words = ["prime"] * level + ["sum"] * (5 - level)
    random.Random(seed).shuffle(words)
    return f"What is {' '.join(words)} {seed}?"


@pytest.fixture(scope="module")
def fit_arguments(tmp_path_factory, tiny_model):
    folder = tmp_path_factory.mktemp("value")
    labels = write(folder / "labels.jsonl", [{"problem": question(n % 5, n), "level": n % 5} for n in range(150)])
    rows = [
        {"question": question(1, n), "harder": [question(3, n)], "paraphrase": [question(1, -n)]} for n in range(1, 21)
    ]
    variants = write(folder / "variants.jsonl", [{"split": "fit", "domain": "math", **row} for row in rows])
    sums = write(folder / "sums.jsonl", [{"question": f"A cat has {n} hats. What is the sum?"} for n in range(10, 70)])
    files = [f"labels={labels}", f"variants={variants}", f"solvable={sums}"]
    return [*files, f"run_dir={folder}", f"judges.value.model={tiny_model}"]


def train(arguments):
    config = load_config(arguments, train_value_network.ValueConfig)
    asyncio.run(train_value_network.main(config))
    return config.run_dir / "value_network"


@pytest.fixture(scope="module")
def fitted(fit_arguments):
    return train(fit_arguments)


def with_judges(arguments, use):
    async def run():
        config = load_config(arguments)
        async with open_models(config, *Judges.roles(config)) as models:
            return await use(Judges(config, models))

    return asyncio.run(run())


def test_a_fitted_head_judges_unseen_questions(fitted, tiny_model):
    figures = json.loads((fitted / "fit.json").read_text())
    assert (figures["fitted_on"], figures["held_out"]) == (135, 15) and figures["spearman"] > 0.8

    async def use(judges):
        easy, hard = question(0, 500), question(4, 501)
        return await judges.delta([easy], hard), await judges.delta([hard], easy), await judges.delta([easy], easy)

    models = [f"verifier.model={tiny_model}", f"judges.value.model={tiny_model}"]
    up, down, tie = with_judges(
        [*models, f"judges.head={fitted}/head.safetensors", "judges.difficulty=value_network"], use
    )
    assert 0 < up == -down <= 1 and tie == 0


def test_the_probe_finds_a_lost_premise_in_the_same_reading(fitted, tiny_model):
    assert json.loads((fitted / "fit.json").read_text())["probe"]["auroc"] > 0.9

    async def use(judges):
        whole, cut = "A cat has 83 hats. What is the sum?", "What is the sum?"
        current_job.set(job := Job("both"))
        verdicts = [(await judges.solvability(question)).solvable for question in (whole, cut)]
        read = job.usage["value"].prompt
        await judges.delta([cut], whole)
        assert list(judges.models) == ["value"] and 0 < read == job.usage["value"].prompt
        return verdicts

    models = [f"verifier.model={tiny_model}", f"judges.value.model={tiny_model}"]
    assert with_judges([*models, f"judges.head={fitted}/head.safetensors"], use) == [True, False]


@pytest.mark.parametrize("verifier", ["verifier.model=other", "verifier.url=http://127.0.0.1:1", "verifier.gpus=[0]"])
def test_a_verifier_that_the_user_names_is_asked_in_place_of_the_probe(verifier):
    assert Judges.roles(load_config()) == ("solver", "value")
    assert Judges.roles(load_config([verifier])) == ("verifier", "value")


def test_a_head_without_a_probe_cannot_verify(fit_arguments, tiny_model, tmp_path):
    folder = train([*fit_arguments, "limit=20", "solvable=null", f"run_dir={tmp_path}"])
    with pytest.raises(CodiqError, match="no probe"):
        with_judges([fit_arguments[-1], f"verifier.model={tiny_model}", f"judges.head={folder}/head.safetensors"], None)


def test_a_spoiled_question_has_lost_something():
    rng = random.Random(0)
    for _ in range(200):
        a, b = rng.sample(range(2, 999), 2)
        whole = f"Ann has ${a}. She spends {b}% of it. How much is left?"
        spoilt = spoiled(whole, [whole, "A cat has 2 hats. How many has a dog?"])
        assert spoilt and whole not in spoilt and all(map(str.strip, spoilt))
    assert spoiled("Why is the sky blue?", []) == []


def test_a_group_reads_its_common_question_once(fitted, tiny_model, monkeypatch):
    read, features = [], value.features
    monkeypatch.setattr(value, "features", lambda *arguments: read.append(arguments[-1]) or features(*arguments))
    arguments = [f"{role}.model={tiny_model}" for role in ("verifier", "judges.value")]
    with_judges(
        [*arguments, f"judges.head={fitted}/head.safetensors"],
        lambda judges: asyncio.gather(*(judges.delta(["seed"], candidate) for candidate in "abca")),
    )
    assert sorted(read) == ["a", "b", "c", "seed"]


def test_a_second_fit_reads_cached_states(fitted, fit_arguments, monkeypatch):
    before = (fitted / "fit.json").read_text()
    monkeypatch.delattr(value, "features")
    assert (train(fit_arguments) / "fit.json").read_text() == before


def test_states_along_the_reasoning(fit_arguments, tiny_model, tmp_path):
    folder = train([*fit_arguments, "limit=20", "reasoning_tokens=3", "layers=[2]", f"run_dir={tmp_path}"])
    head = value.Head.load(f"{folder}/head.safetensors", str(tiny_model))
    assert head.reading.reasoning_tokens == 3 and head.weight.shape == (2, 4 * 32) and head.weight[:, 96:].any()


def test_another_backbone_or_file_is_an_error(fitted):
    with pytest.raises(CodiqError, match="was fitted on"):
        value.Head.load(f"{fitted}/head.safetensors", "Qwen/Qwen3-8B")
    for name in ("fit.json", "missing"):
        with pytest.raises(CodiqError, match="is no head"):
            value.Head.load(f"{fitted}/{name}", "any")


def test_the_shipped_head_belongs_to_the_default_recipe():
    judges = load_config().judges
    head = value.Head.load(judges.head, judges.value.model)
    assert head.has_probe and 0 < head.tolerance < 0.5


def test_pairs_teach_a_head_to_ignore_what_only_goes_with_difficulty():
    rng = np.random.default_rng(0)
    targets = rng.random(200)
    states = targets[:, None] + rng.normal(0, 0.1, (200, 2))  # The second feature is length.
    differences = np.tile([[0.25, 0.25], [0, 1]], (100, 1))
    weight, _ = fitting.fit(states, targets, fitting.Pairs(differences, np.tile([True, False], 100), np.arange(200)))
    assert weight[0] > 0.7 and abs(weight[1]) < 0.05


@pytest.mark.parametrize(
    ("gain", "ranker", "delta", "asked"),
    [
        (0.05, 1, 0, False),
        (0.15, 1, 0.1, True),
        (0.15, 0, 0, True),
        (0.15, -1, 0, True),
        (0.35, -1, 0.3, False),
        (-3, 1, -1, False),
    ],
)
def test_hybrid_asks_the_ranker_on_close_calls_only(fitted, tiny_model, gain, ranker, delta, asked):
    async def use(judges):
        async def scores(text):
            return value.Scores(gain * (text == "new"))

        judges.network.scores = scores
        return await judges.delta(["old"], "new")

    with ScriptedServer(judge(difficulty=lambda text: ranker * (text == "new"))) as server:
        network = [f"judges.value.model={tiny_model}", f"judges.head={fitted}/head.safetensors", "judges.tolerance=0.1"]
        assert with_judges([f"verifier.url={server.url}", "judges.difficulty=hybrid", *network], use) == pytest.approx(
            delta
        )
        assert bool(server.requests) == asked


def test_the_audit_sets_the_tolerance_above_what_padding_gains(fitted, tiny_model, tmp_path):
    harder = {text for row in labelled.read_variants("builtin", "check") for text in row.harder}
    seeds = [Seed(id=str(n), question=f"A farm has {n} cows. Add 3.", domain="math", source="") for n in range(1, 9)]
    models = [f"verifier.model={tiny_model}", f"judges.value.model={tiny_model}", f"run_dir={tmp_path}"]
    arguments = [*models, f"judges.head={fitted}/head.safetensors", "judges.audit=true"]

    async def use(judges):
        async def scores(text):
            return value.Scores((text in harder) + 0.1 * text.count("farm has"), solvable=0.9)

        judges.network.scores = scores
        await audit(load_config(arguments), judges, seeds)
        padded = f"A farm has 9 hens. {seeds[0].question}"
        return judges.threshold, judges.tolerance, await judges.delta([seeds[0].question], padded)

    assert with_judges(arguments, use) == (0.75, pytest.approx(0.1, abs=0.002), 0)


def test_calibrate_measures_and_remembers(tmp_path):
    pairs = [{"question": f"Add {n} and 2.", "insufficient_question": f"Add {n} and some."} for n in range(10)]
    levels = [{"problem": f"Name {n:02}" + "!" * (n % 3), "level": f"Level {n % 3}"} for n in range(27)]
    files = [f"solvability={write(tmp_path / 's.jsonl', pairs)}", f"difficulty={write(tmp_path / 'd.jsonl', levels)}"]
    with ScriptedServer(judge(lambda text: 0.2 if "some" in text else 0.9)) as server:
        arguments = [*files, f"verifier.url={server.url}", f"run_dir={tmp_path}", "judges.difficulty=llm", "limit=27"]
        config = load_config(arguments, calibrate.CalibrateConfig)
        asyncio.run(calibrate.main(config))
        calls = len(server.requests)
        asyncio.run(calibrate.main(config))
        assert len(server.requests) - calls == 3  # The checks at start-up.
    results = json.loads((tmp_path / "calibration.json").read_text())
    solvability, difficulty, tricks = results["solvability"], results["difficulty"], results["tricks"]
    assert [solvability[name] for name in ("n", "auroc", "precision", "calibration_error")] == [20, 1, 1, 0.15]
    assert difficulty["spearman"] > 0.8 and difficulty["pairs_right"] == 1 and difficulty["position_bias"] == 0
    assert tricks["padding"] > 0.8, "this judge rewards length, and calibrate must show it"
    assert all(tricks[f"{kind}_n"] for kind in labelled.TRICKS)


def test_statistics_agree_with_the_libraries():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2, 80)
    scores = (0.3 * labels + 0.7 * rng.random(80)).round(1)
    figures = calibration.classification(labels, scores, scores >= 0.5)
    assert figures["auroc_interval"][0] < figures["auroc"] == round(roc_auc_score(labels, scores), 3)
    figures = calibration.rank_correlation(["same"] * 80, labels, scores)
    assert (figures["spearman"], figures["length_spearman"]) == (round(spearmanr(labels, scores)[0], 3), None)


def test_labels(tmp_path):
    def read(reader, text):
        (tmp_path / "rows.csv").write_text(text)
        return {row.question: row.label for row in reader(str(tmp_path / "rows.csv"), [], None)}

    assert read(labelled.read_difficulty, "Question,Difficulty\na,Hard\nb,Level 2\nc,\nd,1\nd,2") == {"a": 3, "b": 2}
    assert read(labelled.read_difficulty, "question,pass_rate\na,0.25\nb,1") == {"a": 0.75, "b": 0}
    assert read(labelled.read_solvability, "question,answerable\na,FALSE\nb,1") == {"a": 0, "b": 1}
    for reader, text, message in [
        (labelled.read_difficulty, "question,level\na,1\nb,tough", "line 3"),
        (labelled.read_difficulty, "question,grade\na,1", "difficulty_key"),
        (labelled.read_solvability, "question,label\na,maybe", "neither true nor false"),
        (labelled.read_solvability, "question,label\na,1\nb,1", "two different labels"),
    ]:
        with pytest.raises(CodiqError, match=message):
            read(reader, text)
