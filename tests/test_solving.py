"""Solving as evidence, with a scripted solver behind real HTTP and the real graders and sandbox."""

from collections import Counter
from contextlib import asynccontextmanager

import pytest

from codiq_rl.config.loading import load_config
from codiq_rl.errors import CodiqError, NoVerdict
from codiq_rl.evolution.round import judge_round
from codiq_rl.grading.gold import CheckGold, MathGold, parse_gold
from codiq_rl.jobs import gather
from codiq_rl.judges import Judges, prompts
from codiq_rl.llm import Reply
from codiq_rl.records import Chain, Seed, StopReason
from codiq_rl.roles import open_models
from codiq_rl.solving.programming import TEST_REQUEST, Interface
from data_prep.curriculum.cleaning import questions_of
from data_prep.curriculum.labelling import Labeller
from reward import answer_reward
from tests.scripted import Fault, Says, ScriptedServer, prompt_of
from tests.scripted_judge import judge

pytestmark = pytest.mark.anyio

SEED = "A baker has 24 rolls and sells 9. How many rolls are left?"
HARDER = "A baker has 24 rolls and sells 9. She then bakes 30 more. How many rolls are left?"
CUT = Says("First, \\boxed{45} perhaps", cut_off=True)


def boxed(*answers):
    return [f"So \\boxed{{{answer}}}." for answer in answers]


def python(code):
    return f"```python\n{code}\n```"


class Solving:
    """Judges that find the longer question harder, and a solver that gives each question its replies in turn."""

    def __init__(self, scripts, plans):
        self.scripts, self.plans, self.asked = {SEED: boxed(15)} | scripts, plans, Counter()

    def answer(self, body):
        prompt = prompt_of(body)
        if prompt.startswith(prompts.INSTRUCTIONS):
            return judge(solvable=lambda question: 0.1 if "ghost" in question else 0.9)(body)
        question = body["messages"][-1]["content"].split("\n\n")[0]
        if TEST_REQUEST in prompt:
            return self.plans[question]
        self.asked[question] += 1
        replies = self.scripts[question]
        return replies[(self.asked[question] - 1) % len(replies)]

    async def round(self, text, after=SEED, domain="math"):
        return await judge_round(Reply(text=text), [after], domain, self.judges)

    async def label(self, seed, *rounds):
        *_, question = questions_of(Chain(seed=seed, rounds=rounds, stop_reason=StopReason.MAX_ROUNDS))
        grader, settings = self.judges.solving.solver.grader, self.config.curriculum
        return await Labeller(self.judges.models["solver"], grader, settings, 0).label(question)


@asynccontextmanager
async def solving(scripts, *arguments, plans=None):
    made = Solving(scripts, plans)
    with ScriptedServer(made.answer) as server:
        fixed = [f"verifier.url={server.url}", "verifier.retries=0", "judges.difficulty=llm", "judges.solve=all"]
        made.config = load_config([*fixed, "judges.lead=2", "judges.samples=4", *arguments])
        async with (
            open_models(made.config, *Judges.roles(made.config)) as models,
            Judges(made.config, models) as made.judges,
        ):
            yield made


@pytest.mark.parametrize(
    ("replies", "rejection", "samples"),
    [
        (boxed(45), None, 2),
        (boxed(44, 45, 45, 45), None, 4),
        ([CUT, *boxed(45, 45)], None, 3),
        (boxed(44, 45, 45, 43), "unverified", 4),
        (boxed(1, 2, 3, 4), "unverified", 4),
        ([CUT], "unverified", 2),
        (["Hence it holds."], "unverified", 2),
        (boxed(r"\text{Unknown}", 45), "unsolvable", 2),
        (boxed(15), "copy", 2),
        (["24 - 9 = 15, 15 + 30 = 45, 45 * 2 = 90, 90 / 6 = \\boxed{15}."], None, 2),
    ],
)
async def test_a_candidate_gets_as_few_samples_as_settle_it(replies, rejection, samples):
    async with solving({HARDER: replies}) as made:
        judged = await made.round(HARDER)
    assert (judged.rejection, judged.votes.samples, made.asked[HARDER]) == (rejection, samples, samples)
    assert bool(judged.detail) == bool(rejection)
    assert bool(judged.gold) == (rejection in (None, "copy"))


async def test_padding_earns_nothing_from_a_ranker_that_falls_for_length():
    padded = f"{SEED} Outside, 12 golden leaves drift gently over an ancient bridge."
    async with solving({padded: ["The 12 leaves play no part. 24 - 9 = \\boxed{15}."]}) as made:
        judged = await made.round(padded)
    assert judged.delta > 0 and judged.rejection == "copy"


async def test_only_candidates_in_the_running_are_solved_and_their_common_question_once():
    tied = "Of 31 figs, Omar eats 4 and then 6. Count the figs he keeps"[: len(SEED)]
    others = [HARDER.replace("30", number) for number in ("31", "32")]
    async with solving(dict.fromkeys(others, boxed(46)), "judges.solve=harder") as made:
        rounds = await gather(map(made.round, [*others, tied, "What is 1 + 1?", f"{HARDER} A ghost?", SEED]))
    assert [judged.rejection for judged in rounds] == [None, None, None, "easier", "unsolvable", "copy"]
    assert made.asked == dict.fromkeys([*others, SEED], 2)


async def test_a_solver_that_is_down_gives_no_verdict():
    async with solving({HARDER: [Fault(503)]}) as made:
        with pytest.raises(NoVerdict):
            await made.round(HARDER)


def test_the_default_recipe_solves_unless_another_verifier_is_named():
    assert "solver" in Judges.roles(load_config([]))
    assert "solver" not in Judges.roles(load_config(["verifier.model=larger"]))


def test_a_greedy_solver_is_refused():
    with pytest.raises(CodiqError, match="unanimous"):
        Judges.roles(load_config(["judges.solve=all", "solver.temperature=0"]))


@pytest.mark.parametrize(
    ("bodies", "rejection"),
    [
        (["max(map(abs, xs))"], None),
        (["sorted(xs)[-1]"], "copy"),
        (["max(xs)", "min(xs)", "sum(xs)", "len(xs)"], "unverified"),
    ],
)
async def test_a_task_must_have_agreed_tests_that_the_previous_solution_fails(bodies, rejection):
    before, after = "Return the largest item.", "Return the largest item of a list, whatever its sign may be."
    calls = "\nNAME([1, 5, 2])\nNAME([-7, 3])\nNAME([4])"
    plans = {
        text: python(f"def {name}(xs): ...{calls.replace('NAME', name)}")
        for text, name in zip((before, after), "fg", strict=True)
    }
    scripts = {before: [python("def f(xs): return max(xs)")], after: [python(f"def g(xs): return {b}") for b in bodies]}
    async with solving(scripts, plans=plans) as made:
        judged = await made.round(after, before, "code")
    assert judged.rejection == rejection
    if not rejection:
        assert parse_gold(judged.gold).outputs == ["5", "7", "4"] and "def g(xs)" in judged.interface


def test_a_plan_that_was_cut_off_keeps_its_whole_calls():
    plan = Reply(text="```python\ndef f(xs): ...\nf([1])\nf([2, 3])\nf([4, 4, 4,", cut_off=True)
    assert Interface.of_plan(plan).inputs == ["[1]", "[2, 3]"]


@pytest.mark.parametrize(
    ("later", "samples", "status"), [([45], 3, "usable"), ([44, 45, 45], 5, "usable"), ([44] * 3, 5, "weak_agreement")]
)
async def test_labelling_builds_on_the_judges_votes(later, samples, status):
    async with solving({HARDER: boxed(45, 45, *later)}) as made:
        judged = await made.round(HARDER)
        label = await made.label(Seed(id="1", question=SEED, domain="math", source=""), judged)
    assert (label.gold, label.samples, made.asked[HARDER]) == (MathGold(answer="45"), samples, samples)
    assert label.status(made.config.curriculum) == status


@pytest.mark.parametrize(
    ("label", "right", "wrong"),
    [
        ("18.33", [r"\frac{55}{3}", "18.33", "18.333", r"x = 18\frac{1}{3}"], ["18.3", "18.34", "18"]),
        (r"78.54 \text{ cm}", [r"25\pi", r"25\pi \text{ cm}"], [r"25\pi \text{ kg}"]),
        ("2.5", ["5/2"], ["2.46"]),
        ("0.05", ["1/20"], ["1/21"]),
    ],
)
async def test_a_label_that_the_solver_rounded_accepts_the_exact_value(label, right, wrong):
    async with solving({SEED: boxed(label)}) as made:
        gold = (await made.label(Seed(id="1", question=SEED, domain="math", source=""))).gold
        grades = [await made.judges.solving.solver.grader.grade(reply, gold) for reply in boxed(*right, *wrong)]
    assert grades == [True] * len(right) + [False] * len(wrong)
    assert answer_reward(boxed(right[0])[0], gold.model_dump_json()) == 1


@pytest.mark.parametrize(
    ("gold", "replies", "pass_rate"),
    [
        (MathGold(answer="15"), boxed(14), 0),
        (MathGold(answer="15"), boxed(15, 14, 14), 1 / 3),
        (CheckGold(code="assert f(2) == 4", names=["f"]), [python("def f(x): return 2 * x"), "No idea."], 2 / 3),
    ],
)
async def test_a_seeds_own_gold_stands_and_measures_the_solver(gold, replies, pass_rate):
    domain = "math" if gold.kind == "math" else "code"
    async with solving({SEED: replies}) as made:
        label = await made.label(Seed(id="1", question=SEED, domain=domain, source="", gold=gold.model_dump_json()))
    assert (label.gold, label.status(made.config.curriculum), label.pass_rate) == (gold, "usable", pass_rate)
    assert bool(label.trace) == bool(pass_rate)


async def test_a_question_gets_no_label_if_one_reply_misses_a_fact_that_the_others_assume():
    async with solving({SEED: boxed(15, "unknown", 15, 15, 15, 15)}) as made:
        label = await made.label(Seed(id="1", question=SEED, domain="math", source=""))
    assert (label.gold, label.status(made.config.curriculum)) == (None, "ill_posed")


async def test_a_verified_answer_is_lost_if_a_reply_for_its_label_misses_a_fact():
    async with solving({HARDER: boxed(45, 45, "unknown", 45, 45, 45, 45)}) as made:
        verified = await made.round(HARDER)
        label = await made.label(Seed(id="1", question=SEED, domain="math", source=""), verified)
    assert verified.gold and (label.gold, label.status(made.config.curriculum)) == (None, "ill_posed")
