"""Times the in-process engine with 8-bit weights against bfloat16, and against vLLM's CPU build.

    python benchmarks/engine.py gsm8k.jsonl --vllm-python .venv-vllm/bin/python

native  Both precisions are loaded and take turns: 16 prompts are read, then written to as one batch.
avx2    The same with the instruction set capped at AVX2, where the exact path computes in float32. It is that much
        slower that it gets one turn, on prompts of half the length.
solve   32 questions, all asked at once, from their prompts to the ends of their greedy answers. vLLM runs in bfloat16,
        and compiles the model first, which takes many minutes. --vllm-settings '{"enforce_eager": true}' skips that.

Each part has a process of its own. Loading and a short warm-up are not timed.
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from codiq_rl.config import Role
from codiq_rl.llm import weights
from codiq_rl.llm.hardware import KEEP_MEMORY, tune_cpu
from codiq_rl.llm.tokens import ChatFormat
from data_prep.problems import load_problems

AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
VLLM = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_KVCACHE_SPACE": "3",
    # Left to itself, vLLM keeps a core for its scheduler's process, which is half of a small machine.
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
}
BATCH = 16


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def read_and_write(batcher, prompts, steps):
    """Tokens a second. Each prompt is read once to its end, and then again as a prefix of the batch that writes."""
    from codiq_rl.llm.local.batcher import Generation

    batcher.reset()
    batcher.tokens_read = 0
    batcher.waiting += [Generation(prompt, max_tokens=1) for prompt in prompts]
    began = time.perf_counter()
    while batcher.waiting:
        batcher.step()
    prefill = batcher.tokens_read / (time.perf_counter() - began)
    batcher.waiting += [Generation(prompt, max_tokens=steps + 2, temperature=0.6) for prompt in prompts]
    batcher.step()
    assert len(batcher.running) == len(prompts)
    began = time.perf_counter()
    for _ in range(steps):
        batcher.step()
    return {"prefill": prefill, "decode": len(prompts) * steps / (time.perf_counter() - began)}


def speeds(model, prompts, steps, turns, environment):
    os.environ.update(environment)
    tune_cpu()
    from codiq_rl.llm.local import drafts
    from codiq_rl.llm.local.batcher import Batcher
    from codiq_rl.llm.local.network import Network

    drafts.LONGEST_DRAFT = 0  # So that each step writes one token a row, whichever the weights.
    batchers, results = {}, {}
    for name in ("int8", "exact"):
        began = time.perf_counter()
        batchers[name] = Batcher(Network(model, "cpu", "auto", int8=name == "int8"), BATCH, cache_bytes=1.5e9)
        results[name] = {"load_seconds": round(time.perf_counter() - began, 1)}
        read_and_write(batchers[name], [prompt[:2] for prompt in prompts], steps=1)
    timings = [{name: read_and_write(each, prompts, steps) for name, each in batchers.items()} for _ in range(turns)]
    for name, result in results.items():
        for phase in ("prefill", "decode"):
            result[phase] = round(statistics.median(turn[name][phase] for turn in timings), 1)
    return results | {"exact_dtype": str(batchers["exact"].network.dtype)}


def solve(job):
    tune_cpu()
    from codiq_rl.llm.local import LocalEngine
    from codiq_rl.llm.local.batcher import Generation

    async def run():
        engine = LocalEngine(Role(model=job["model"], device="cpu", quantize="int8", cache_gb=3.5))
        await engine.run(Generation([1, 2, 3], max_tokens=4))
        requests = [Generation(prompt, job["max_tokens"], end_tokens=job["end_tokens"]) for prompt in job["prompts"]]
        began = time.perf_counter()
        await asyncio.gather(*map(engine.run, requests))
        return {"seconds": round(time.perf_counter() - began, 2), "tokens": sum(len(each.tokens) for each in requests)}

    return asyncio.run(run())


def solve_with_vllm(python, job):
    defaults = VLLM | KEEP_MEMORY | {"OMP_NUM_THREADS": str(os.cpu_count())}
    environment = defaults | os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parents[1])}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.json").write_text(json.dumps(job))
        command = [python, "-m", "benchmarks.contenders.vllm", folder]
        subprocess.run(command, env=environment, stdout=sys.stderr, check=True)
        return json.loads(Path(folder, "result.json").read_text())


def ratio(result, phase):
    return round(result["int8"][phase] / result["exact"][phase], 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("problems", help="a file of questions with answers, such as GSM8K's")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM3-3B")
    for name, default in {"questions": 32, "max-tokens": 384, "prompt-tokens": 64, "steps": 16, "turns": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--vllm-python", help="the interpreter of an environment with vLLM's CPU build")
    parser.add_argument("--vllm-settings", type=json.loads, default={}, help="more arguments of vllm.LLM, as JSON")
    parser.add_argument("--only", nargs="+", default=["native", "avx2", "solve"], choices=["native", "avx2", "solve"])
    args = parser.parse_args()

    chat, problems = ChatFormat(args.model), load_problems(args.problems)
    text = chat.encode(" ".join(problem.question for problem in problems[:200]))
    if len(text) < BATCH * args.prompt_tokens or len(problems) < args.questions:
        parser.error(f"{args.problems} has too few questions.")
    prompts = [text[row * args.prompt_tokens :][: args.prompt_tokens] for row in range(BATCH)]
    ratios, results = {}, {}
    if "native" in args.only:
        results["native"] = native = in_new_process(speeds, args.model, prompts, args.steps, args.turns, {})
        ratios |= {"decode_vs_bf16": ratio(native, "decode"), "prefill_vs_bf16": ratio(native, "prefill")}
        print(native, flush=True)
    if "avx2" in args.only:
        halves = [prompt[: len(prompt) // 2] for prompt in prompts]
        results["avx2"] = avx2 = in_new_process(speeds, args.model, halves, args.steps // 2, 1, AVX2)
        ratios |= {"avx2_decode_vs_exact": ratio(avx2, "decode"), "avx2_prefill_vs_exact": ratio(avx2, "prefill")}
        print(avx2, flush=True)
    if "solve" in args.only:
        conversations = [[{"role": "user", "content": problem.prompt}] for problem in problems[: args.questions]]
        job = {
            "model": str(weights.folder(args.model)),
            "prompts": [chat.prompt(messages, thinking=False) for messages in conversations],
            "max_tokens": args.max_tokens,
            "end_tokens": list(chat.end_tokens),
            "settings": args.vllm_settings,
        }
        results["solve"] = ours = in_new_process(solve, job)
        print(ours, flush=True)
        if args.vllm_python:
            results["vllm"] = solve_with_vllm(args.vllm_python, job)
            ratios["solve_vs_vllm"] = round(results["vllm"]["seconds"] / ours["seconds"], 2)
    print(json.dumps(ratios | results))


if __name__ == "__main__":
    main()
