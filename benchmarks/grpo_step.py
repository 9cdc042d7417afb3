"""Times a whole GRPO step on the CPU: this project, TRL's GRPOTrainer, and VeRL's stock engine with a plain rollout.

    python -m venv .venv-trl && .venv-trl/bin/pip install torch==2.16.0 transformers==5.18.0 trl==1.21.1
    python benchmarks/grpo_step.py [--shape short_replies]

All three get the same model, prompts, token counts, dtype, threads and allocator settings, a free reward, and no KL
term. Each runs alone, in processes of its own.
The first step is a warm-up, and the median of the others counts.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from codiq_rl.llm.hardware import KEEP_MEMORY, fast_dtype
from codiq_rl.llm.tokens import ChatFormat
from codiq_rl.prefixes import common_length

HERE = Path(__file__).resolve().parent
SHAPES = {
    # The paper's replies are a third as long as their prompts, or more.
    "paper": {"prompt_tokens": 672, "common_tokens": 504, "new_tokens": 224},
    "short_replies": {"prompt_tokens": 1024, "common_tokens": 768, "new_tokens": 128},
}


def write_prompts(folder, job):
    """Prompts of exactly `prompt_tokens`, of which the first `common_tokens` are the same for all."""
    chat, rng = ChatFormat(job["model"]), random.Random(0)
    tokens = [chat.tokenizer.decode([token]) for token in range(len(chat.tokenizer))[:9000]]
    words = [word for word in tokens if word[:1] == " " and word[1:].isalpha() and len(chat.encode(word)) == 1]

    def messages(text):
        return [{"role": "system", "content": "Write"}, {"role": "user", "content": "Write" + text}]

    empty, one = (chat.prompt(messages(text), thinking=False) for text in ("", words[0]))
    opening = common_length(empty, one)
    common = rng.choices(words, k=max(job["common_tokens"] - opening, 0))
    rows = []
    for index in range(job["prompts"] * job["steps"]):
        prompt = messages("".join(common + rng.choices(words, k=job["prompt_tokens"] - len(empty) - len(common))))
        assert len(chat.prompt(prompt, thinking=False)) == job["prompt_tokens"]
        extra = {"data_source": "benchmark", "reward_model": {"ground_truth": ""}, "extra_info": {"index": index}}
        rows.append({"prompt": prompt, **extra})
    for name in ("train", "val"):
        pq.write_table(pa.Table.from_pylist(rows), folder / f"{name}.parquet")


def measure(python, script, folder, job):
    """Runs one contender, which leaves its steps' timings in result.json, and samples its processes' private memory."""
    (folder / "job.json").write_text(json.dumps(job))
    environment = KEEP_MEMORY | os.environ | {"OMP_NUM_THREADS": str(job["threads"]), "PYTHONPATH": str(HERE.parent)}
    peak = 0
    with (folder / "log").open("w") as log:
        process = psutil.Popen([python, "-m", script, folder], env=environment, stdout=log, stderr=subprocess.STDOUT)
        while process.poll() is None:
            with suppress(psutil.Error):
                memories = [member.memory_info() for member in [process, *process.children(recursive=True)]]
                peak = max(peak, sum(memory.rss - memory.shared for memory in memories))
            time.sleep(0.5)
    if process.returncode:
        sys.exit((folder / "log").read_text()[-5000:])
    steps = json.loads((folder / "result.json").read_text())[1:]
    seconds = {phase: round(statistics.median(step[phase] for step in steps), 2) for phase in steps[0]}
    return {"seconds": seconds.pop("step"), "phases": seconds, "peak_gb": round(peak / 1e9, 2)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--shape", choices=SHAPES, default="paper", help="the defaults of the three token counts")
    for name in SHAPES["paper"]:
        parser.add_argument(f"--{name.replace('_', '-')}", type=int)
    for name, default in {"prompts": 2, "samples": 8, "steps": 2}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--micro-batch", type=int, default=2, help="samples in a peer's micro-batch")
    parser.add_argument("--dtype", default=fast_dtype("cpu"))
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--trl-python", default=str(HERE.parent / ".venv-trl/bin/python"))
    parser.add_argument("--only", nargs="+", default=["ours", "trl", "stock"], choices=["ours", "trl", "stock"])
    job = vars(parser.parse_args())
    job |= {name: count for name, count in SHAPES[job.pop("shape")].items() if job[name] is None}
    if "trl" in job["only"] and not Path(job["trl_python"]).exists():
        parser.error(f"{job['trl_python']} does not exist. Install TRL as --help says, or pass --only ours stock.")

    results = {}
    for name in job["only"]:
        with tempfile.TemporaryDirectory() as folder:
            write_prompts(Path(folder), job)
            python = job["trl_python"] if name == "trl" else sys.executable
            results[name] = measure(python, f"benchmarks.contenders.{name}", Path(folder), job)
        print(name, results[name], flush=True)
    speedups = {
        f"speedup_vs_{peer}": round(results[peer]["seconds"] / results["ours"]["seconds"], 2)
        for peer in ("trl", "stock")
        if {peer, "ours"} <= results.keys()
    }
    print(json.dumps(speedups | results | {"job": {k: v for k, v in job.items() if k not in ("trl_python", "only")}}))


if __name__ == "__main__":
    main()
