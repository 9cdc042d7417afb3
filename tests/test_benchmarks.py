"""Every benchmark runs to its line of JSON, at a size at which its figures mean nothing."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from codiq_rl.judges.value import Head, Reading
from codiq_rl.llm.hardware import has_int8_kernels
from tests.tiny import save_tiny_model

ROOT = Path(__file__).parents[1]
JUDGES = "verifier.model={model} judges.value.model={model} judges.head={files}/head solver.model={model}"
RUNS = [
    ("curriculum", "--questions 200", "growth"),
    (
        "engine",
        "{files}/sums.jsonl --model {model} --questions 2 --max-tokens 4 --prompt-tokens 4 --steps 2 --turns 1",
        "decode_vs_bf16",
    ),
    ("generation", "--model {model} --chains 2 --rounds 2 --max-tokens 3 --prompt direct", "speedup"),
    ("grading", "agreement --qwen {files}/sums.jsonl --gsm8k {files}/solutions.jsonl", "agreement"),
    ("grading", "speed --qwen {files}/sums.jsonl --gsm8k {files}/solutions.jsonl", "math_verify_s"),
    ("grading", "programs --code {files}/programs.jsonl", "{files}/programs.jsonl"),
    (
        "grpo_step",
        "--model {model} --only ours --samples 2 --prompt-tokens 48 --common-tokens 32 --new-tokens 4",
        "ours",
    ),
    ("judge_cost", "--chains 4", "saving_vs_paper"),
    (
        "learning",
        JUDGES + " generator.model={model} generator.max_tokens=4 evolution.prompt=direct limit=2 run_dir={run}",
        "gain_in_rounds",
    ),
    (
        "precision",
        JUDGES + " solver.max_tokens=4 solvability={files}/sums.jsonl problems={files}/sums.jsonl run_dir={run}",
        "p_value",
    ),
    ("report", "5", "search_s"),
    ("scale", "--seeds 10 --rounds 2 --slots 4 --latency 0.05", "busy"),
    ("shared_prefix", "--tiny", None),
    (
        "update",
        "generator.model={model} generator.max_tokens=8 verl.data.max_prompt_length=40 prompt_tokens=32 new_tokens=4",
        "speedup",
    ),
    ("voting", "problems={files}/sums.jsonl recorded=response run_dir={run}", "fixed_over_adaptive_samples"),
]
RUN_ELSEWHERE = {"pairs", "band"}
"""In test_chains.py and test_band.py, against scripted models."""


def test_every_benchmark_has_a_run():
    scripts = {path.stem for path in ROOT.glob("benchmarks/*.py")} - {"__init__"}
    assert scripts == {name for name, _, _ in RUNS} | RUN_ELSEWHERE


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    sums = [
        {
            "question": f"Ann has {n} apples and buys {n} more. How many apples does she have now?",
            "answer": str(2 * n),
            "response": [f"\\boxed{{{2 * n}}}"] * 8,
            "score": [True] * 8,
            "solvable": n % 2 == 0,
        }
        for n in range(2, 8)
    ]
    solution = {"ground_truth": "A: 4", "model": {"solution": "A: 4", "is_correct": True}}
    program = {
        "text": "Write a function to double a number.",
        "code": "def double(x):\n    return 2 * x",
        "test_list": ["assert double(2) == 4"],
    }
    for name, rows in {"sums": sums, "solutions": [solution], "programs": [program]}.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    model = save_tiny_model(folder / "model")
    weight = np.random.default_rng(0).normal(scale=0.01, size=(2, 96))
    Head(Reading(backbone=str(model), layers=[1]), weight, np.zeros(2), tolerance=0.1).save(folder / "head")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(("name", "arguments", "figure"), RUNS, ids=[name for name, _, _ in RUNS])
def test_a_benchmark_runs(name, arguments, figure, files, tmp_path):
    if name == "report" and not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    if name in ("engine", "precision") and not has_int8_kernels():
        pytest.skip("int8 takes an x86 processor with AVX2")
    if name == "learning":  # It leaves out the seeds that mining saw.
        (tmp_path / "frontier").mkdir()
        (tmp_path / "frontier" / "chains.jsonl").touch()
    places = {"files": files, "model": files / "model", "run": tmp_path}
    command = [sys.executable, f"benchmarks/{name}.py", *(word.format(**places) for word in arguments.split())]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    figures = json.loads(done.stdout.splitlines()[-1])
    assert figures and (figure is None or figure.format(**places) in figures)
