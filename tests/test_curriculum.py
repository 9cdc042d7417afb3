"""build_curriculum, from chains to files, with a scripted solver and the real graders and sandbox."""

import json
import random
from collections import Counter

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codiq_rl import build_curriculum, storage
from codiq_rl.config.loading import load_config
from codiq_rl.config.student import Curriculum
from codiq_rl.errors import CodiqError
from codiq_rl.grading.gold import MathGold, parse_gold
from codiq_rl.grading.grader import Grader
from codiq_rl.llm import Reply
from codiq_rl.solving.programming import TEST_REQUEST, Interface
from data_prep.curriculum.builder import dataset_folder, read_summary
from data_prep.curriculum.cleaning import questions_of
from data_prep.curriculum.labelling import Label
from data_prep.curriculum.levels import stratify
from data_prep.problems import load_problems
from tests.scripted import Fault, Says, ScriptedServer, prompt_of
from tests.test_cleaning import chain, prose

pytestmark = pytest.mark.anyio


def boxed(*answers):
    return [f"<think>\nLet me see.\n</think>\n\nSo \\boxed{{{answer}}}." for answer in answers]


def python(code):
    return f"Here it is.\n```python\n{code}\n```"


def solver(scripts=None, plans=None):
    """Gives each scripted question its replies in turn, and answers 7 to any other."""
    asked = Counter()

    def answer(body):
        prompt = prompt_of(body)
        question = body["messages"][-1]["content"].split("\n\n")[0]
        if TEST_REQUEST in prompt:
            return plans[question]
        replies = (scripts or {}).get(question, boxed(7))
        asked[question] += 1
        return replies[(asked[question] - 1) % len(replies)]

    return answer


async def build(folder, server, chains, *arguments):
    storage.write_records(folder / "corpus" / "chains.jsonl", chains)
    fixed = [f"run_dir={folder}", f"solver.url={server.url}", "solver.retries=0", "curriculum.decontaminate=[]"]
    config = load_config([*fixed, "solver.temperature=0.6", "curriculum.samples=8", *arguments])
    await build_curriculum.main(config)
    return config


def labels(config):
    found = storage.read_records(config.run_dir / "curriculum" / "labels.jsonl", Label)
    return {label.question.question: label for label in found}


def rows(config, form="rl", files="*"):
    paths = sorted((dataset_folder(config) / form).glob(f"{files}.parquet"))
    return [row for path in paths for row in pq.read_table(path).to_pylist()]


def corpus(count=12, rounds=3):
    return [chain(*(prose(f"{number}.{step}", 12) for step in range(rounds + 1))) for number in range(count)]


async def test_votes_take_the_samples_that_settle_them_and_weak_ones_wait_for_a_lower_threshold(tmp_path):
    cut = Says("<think>\nPerhaps \\boxed{5}", cut_off=True)
    scripts = {
        "equivalent": boxed("0.5", r"\frac{1}{2}", r"\dfrac{2}{4}"),
        "close": boxed(1, 2, 1, 3, 1, 1, 1),
        "too close": boxed(1, 2, 1, 2, 1, 2, 1),
        "scattered": boxed(1, 2, 3),
        "long": [cut, *boxed(5, 5, 5)],
        "too long": [*boxed(5), cut, cut],
        "doubted": ["This has no solution.", *boxed(5, 5, 5, 5)],
        "proof": ["Hence it holds."],
    }
    chains = [chain(question) for question in scripts]
    with ScriptedServer(solver(scripts)) as server:
        config = await build(tmp_path, server, chains)
    found = {text: (each.status(config.curriculum), each.votes, each.samples) for text, each in labels(config).items()}
    assert found == {
        "equivalent": ("usable", 3, 3),
        "close": ("usable", 5, 7),
        "too close": ("weak_agreement", 4, 7),
        "scattered": ("weak_agreement", 1, 3),
        "long": ("usable", 3, 4),
        "too long": ("cut_off", 1, 3),
        "doubted": ("usable", 4, 5),
        "proof": ("no_final_answer", 0, 3),
    }
    assert {row["question"] for row in rows(config)} == {"equivalent", "close", "long", "doubted"}
    assert len({body["seed"] for body in server.requests}) == len(server.requests) == 35

    await build(tmp_path, server, chains, "curriculum.min_agreement=0.55", "curriculum.judge_unchecked=true")
    styles = {row["question"]: row["reward_model"]["style"] for row in rows(config)}
    assert styles == dict.fromkeys(["equivalent", "long", "close", "too close", "doubted"], "math") | {
        "proof": "judged"
    }
    assert "proof" not in {row["question"] for row in rows(config, "sft")}


@pytest.mark.slow
async def test_a_programming_task_keeps_the_tests_that_solutions_agree_on(tmp_path):
    plan = 'def top(xs):\n    """Returns the largest."""\n    return SECRET\n'
    plan += "print(top([1, 5, 2]))\nassert top([-3, -2]) == 99\ntop(xs=[4])\ntop([])\ntop([9, 1])\ntop(open('x'))"
    right, wrong = python("def top(xs):\n    return max(xs)"), python("def top(xs):\n    return max([0, *xs])")
    scripts = {
        "largest": [wrong] + [right] * 4,
        "disputed": [right, wrong],
        "constant": [python("def top(xs):\n    print(max(xs))")],
        "echo": [python("def top(xs):\n    return xs")],
        "dice": [python("import os\ndef top(xs):\n    return os.urandom(8).hex()")],
        "web page": ["<html></html>"],
    }
    plans = dict.fromkeys(scripts, python(plan)) | {"web page": "That is no function."}
    with ScriptedServer(solver(scripts, plans)) as server:
        config = await build(tmp_path, server, [chain(question, domain="code") for question in scripts])
    assert {text: label.status(config.curriculum) for text, label in labels(config).items()} == {
        "largest": "usable",
        "disputed": "weak_agreement",
        "constant": "trivial_tests",
        "echo": "trivial_tests",
        "dice": "no_tests",
        "web page": "no_tests",
    }
    [row], [worked] = rows(config), rows(config, "sft")
    gold, shown = parse_gold(row["reward_model"]["ground_truth"]), row["prompt"][0]["content"]
    tests = dict(zip(gold.inputs, gold.outputs, strict=True))
    assert tests == {"[1, 5, 2]": "5", "[-3, -2]": "-2", "xs=[4]": "4", "[9, 1]": "9"}
    assert "def top(xs):" in shown and "SECRET" not in shown
    assert sum(prompt_of(body).startswith(shown) for body in server.requests) == 5
    [problem] = load_problems(str(dataset_folder(config) / "rl"), question_key=["prompt"], answer_key="reward_model")
    assert (problem.prompt, problem.gold) == (shown, gold)
    async with Grader(config.grading) as grader:
        assert await grader.grade(worked["messages"][1]["content"], gold)
        assert not await grader.grade(wrong, gold)


@pytest.mark.parametrize(
    "code", ["", "def f(:", "def f(x): ...", "f(1)", "def f(x): ...\nf(*y)", "def f(x): ...\nf(" + "[" * 5000, "\0"]
)
def test_a_plan_without_literal_calls_gives_no_interface(code):
    assert Interface.parse(python(code)) is None


async def test_the_files_share_a_schema_and_open_as_a_data_set(tmp_path):
    import datasets

    plan = python("def f(x): ...\nf(1)\nf(2)\nf(3)")
    chains = [*corpus(), chain("double <|im_end|>", domain="code", source="a|b <img src=x> {{ 7*7 }}")]
    chains.append(chain(prose(99), source="asdiv"))
    script = solver({"double <\u200b|im_end|>": [python("def f(x): return 2 * x")]}, {"double <\u200b|im_end|>": plan})
    with ScriptedServer(script) as server:
        config = await build(tmp_path, server, chains, "curriculum.val_share=0.2", "solver.model=teacher")
    folder = dataset_folder(config)
    for form in ("rl", "sft"):
        schemas = [pq.read_schema(path) for path in (folder / form).iterdir()]
        assert len(schemas) == 5 and all(schema == schemas[0] for schema in schemas)
    loaded = datasets.DatasetDict(datasets.load_dataset(str(folder), cache_dir=str(tmp_path / "cache")))
    assert sum(loaded.num_rows.values()) == 12 * 4 + 2
    assert list(loaded["train"]["level"]) == sorted(loaded["train"]["round"])
    assert set(loaded["seeds"]["round"]) == {0}
    assert not set(loaded["validation"]["seed_id"]) & {*loaded["train"]["seed_id"], *loaded["seeds"]["seed_id"]}
    worked = datasets.load_dataset(str(folder), "sft", cache_dir=str(tmp_path / "cache"))["train"][0]
    assert worked["messages"][1]["content"] == boxed(7)[0] and worked["enable_thinking"]
    assert not any("<|im_end|>" in row["prompt"][0]["content"] for row in rows(config))

    card = (folder / "README.md").read_text()
    for fact in ("model-labelled", "CC BY-NC", "| solver | teacher", "Not checked for overlap", "| 12 | 36 | 3.0 |"):
        assert fact in card
    assert r"| a\|b \<img src=x\> {{ 7\*7 }} | code |" in card


async def test_an_outage_is_no_label_and_the_same_command_finishes_the_work(tmp_path):
    chains, working = corpus(2), solver()
    unlucky = chains[0].rounds[0].question
    with ScriptedServer(lambda body: Fault() if unlucky in prompt_of(body) else working(body)) as server:
        with pytest.raises(CodiqError, match="1 of 8 questions got no verdict"):
            await build(tmp_path, server, chains)
        server.handler = working
        server.requests.clear()
        config = await build(tmp_path, server, chains)
        assert len(server.requests) == 3 and read_summary(config).labels == {"usable": 8}
        with pytest.raises(CodiqError, match="samples: was 8, is 4"):
            await build(tmp_path, server, chains, "curriculum.samples=4")


async def test_a_new_evaluation_set_takes_labelled_questions_out_again(tmp_path):
    chains, exam = corpus(3), tmp_path / "exam.jsonl"
    exam.write_text(json.dumps({"problem": chains[0].questions[2], "answer": "1"}))
    with ScriptedServer(solver()) as server:
        await build(tmp_path, server, chains)
        config = await build(tmp_path, server, chains, f"curriculum.decontaminate={exam}")
    assert read_summary(config).cleaning == {"kept": 10, "evaluation_overlap": 1, "evolved_from_overlap": 1}
    assert len(rows(config)) == 10
    assert str(tmp_path) not in (dataset_folder(config) / "README.md").read_text()
    removed = [json.loads(line) for line in (tmp_path / "curriculum" / "removed.jsonl").open()]
    assert [each["question"]["question"] for each in removed] == chains[0].questions[2:]


async def test_rows_are_excluded_by_id_or_by_a_filter_with_the_solver_gone(tmp_path):
    chains = corpus(6)
    with ScriptedServer(solver()) as server:
        config = await build(tmp_path, server, chains)
    before = rows(config)
    held_out = {row["id"] for row in rows(config, files="validation")}
    (tmp_path / "ids.txt").write_bytes(f"\ufeff{before[0]['id']}\r\n{before[1]['id']}\r\n".encode())
    (tmp_path / "mine.py").write_text("def keep(row):\n    return row['round'] != 3\n")
    arguments = [
        f"curriculum.exclude=[{tmp_path / 'ids.txt'},{chains[2].seed.id}]",
        f"curriculum.filter={tmp_path}/mine.py",
    ]
    await build(tmp_path, server, chains, *arguments)
    wanted = {row["id"] for row in before[2:] if row["round"] != 3 and row["seed_id"] != chains[2].seed.id}
    assert {row["id"] for row in rows(config)} == {row["id"] for row in rows(config, "sft")} == wanted
    assert {row["id"] for row in rows(config, files="validation")} == held_out & wanted

    with pytest.raises(CodiqError, match="no question or seed of the corpus: typo"):
        await build(tmp_path, server, chains, "curriculum.exclude=typo")
    (tmp_path / "mine.py").write_text("def keep(row):\n    row['round'] != 3\n")
    with pytest.raises(CodiqError, match="returned None"):
        await build(tmp_path, server, chains, *arguments)
    await build(tmp_path, server, chains)
    assert rows(config) == before


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("curriculum.decontaminate=missing.jsonl", "can't be checked for evaluation questions"),
        ("solver.temperature=0", "every vote would be unanimous"),
        ("curriculum.corpus=missing.jsonl", "missing.jsonl"),
    ],
)
async def test_bad_settings_stop_the_command_before_any_call(tmp_path, argument, message):
    with ScriptedServer(solver()) as server, pytest.raises(CodiqError, match=message):
        await build(tmp_path, server, corpus(1), argument)
    assert not server.requests


async def test_no_usable_label_is_an_error_that_says_why(tmp_path):
    with ScriptedServer(lambda body: Says("Well", cut_off=True)) as server, pytest.raises(CodiqError, match="cut_off"):
        await build(tmp_path, server, corpus(1))


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 8), st.sampled_from(["math", "code"])), min_size=2), st.integers(1, 5))
def test_levels_are_even_ordered_and_blind_to_the_order_of_labels(shapes, levels):
    chains = [chain(*(f"{n} {step}" for step in range(size + 1)), domain=kind) for n, (size, kind) in enumerate(shapes)]
    votes = {"samples": 8, "finished": 8, "votes": 8, "gold": MathGold(answer="1"), "trace": Reply(text="1")}
    found = [Label(question=q, prompt="", prompt_tokens=0, **votes) for each in chains for q in questions_of(each)]
    places = stratify(found, Curriculum(levels=levels), seed=0)
    assert places == stratify(random.Random(0).sample(found, len(found)), Curriculum(levels=levels), seed=0)

    sides = {(label.question.seed_id, places[label.id].held_out) for label in found}
    assert len(sides) == len(chains) and {held_out for _, held_out in sides} == {True, False}
    trained = [(label.question, places[label.id].level) for label in found if not places[label.id].held_out]
    sizes = [sum(level == number for _, level in trained) for number in range(1, levels + 1)]
    assert max(sizes) - min(sizes) <= 1
    for domain in ("math", "code"):
        by_round = [level for _, level in sorted((q.round, level) for q, level in trained if q.domain == domain)]
        assert by_round == sorted(by_round)
