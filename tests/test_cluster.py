"""The commands on a real Ray cluster of two nodes on loopback."""

import asyncio
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE

import psutil
import pytest

from tests.scripted import ScriptedServer
from tests.scripted_judge import judge
from tests.test_serving import ended, install_vllm
from tests.toy import command, difficulty, run, save_toy_generator, toy_arguments

pytestmark = pytest.mark.slow

LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "GLOO_SOCKET_IFNAME": "lo", "RAY_USAGE_STATS_ENABLED": "0"}


# A rank on the processor takes one of a node's logical GPUs, and the stand-in for vLLM takes the other.
NODES = """
import json, pathlib, sys, time
from ray.cluster_utils import Cluster

cluster, shape = Cluster(), {"num_cpus": 6, "num_gpus": 2, "include_dashboard": False, "temp_dir": sys.argv[1] + "/ray"}
raylets = [cluster.add_node(**shape).all_processes["raylet"][0].process.pid for _ in range(2)]
pathlib.Path(sys.argv[1], "ready").write_text(json.dumps([cluster.address, raylets]) + "\\n")
time.sleep(3600)
"""


HOLDER = """
import ray, sys
ray.init(sys.argv[1], log_to_driver=False)
held = ray.util.placement_group([{"GPU": 1}] * 2, "STRICT_SPREAD")
ray.get(held.ready())
print("holding", flush=True)
sys.stdin.read()
"""


def family(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).children(recursive=True)
    return []


def titled(process, title):
    with suppress(psutil.NoSuchProcess):
        return title in " ".join(process.cmdline())


@dataclass
class Cluster:
    address: str
    raylets: list

    def processes(self, title):
        """For each node, the processes whose title has this text."""
        return [[process for process in family(raylet) if titled(process, title)] for raylet in self.raylets]


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        keys = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32), "OMP_NUM_THREADS": "1"}
        for name, value in (LOOPBACK | keys).items():
            patch.setenv(name, value)
        install_vllm(Path(folder), patch)
        # As in a local run, Ray asks no metadata address where it is, and ranks meet in a file, not on an open port.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        env = {"CODIQ_RENDEZVOUS": folder} | os.environ | {"HOME": folder, "RAY_worker_niceness": "0"}
        ready = Path(folder, "ready")
        with subprocess.Popen([sys.executable, "-c", NODES, folder], env=env) as nodes:
            try:
                wait_for(lambda: ready.exists() and ready.read_text().endswith("\n"), nodes)
                yield Cluster(*json.loads(ready.read_text()))
            finally:
                for process in (*family(nodes.pid), nodes):
                    with suppress(psutil.NoSuchProcess):
                        process.kill()


@pytest.fixture(scope="module")
def generator(tmp_path_factory):
    return save_toy_generator(tmp_path_factory.mktemp("generator"))


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        if time.monotonic() > deadline:
            process.kill()
        assert process.poll() is None
        time.sleep(0.2)


def test_generation_outlives_one_of_its_two_replicas(cluster, generator, tmp_path):
    verdict, killed = judge(difficulty=difficulty), False

    async def held(body):
        while len(server.requests) > 10 and not killed:
            await asyncio.sleep(0.05)
        return verdict(body)

    with ScriptedServer(held) as server:
        arguments = [*toy_arguments(generator, server.url, tmp_path / "run"), "evolution.concurrency=4"]
        arguments.append("seed=1")  # With 0, a draw lies so near the edge between two tokens that rounding decides.
        with subprocess.Popen(command("generate_corpus", *arguments, f"ray_address={cluster.address}")) as generation:
            wait_for(lambda: server.busy == 4, generation)
            replicas = cluster.processes("ray::ServeReplica")
            killed = True
            assert [len(own) for own in replicas] == [1, 1] and cluster.processes("ProxyActor") == [[], []]
            replicas[1][0].kill()
        assert generation.returncode == 0
        run("generate_corpus", *arguments, f"run_dir={tmp_path / 'alone'}")
    served, alone = (
        sorted((tmp_path / name / "corpus/chains.jsonl").read_text().splitlines()) for name in ("run", "alone")
    )
    assert len(served) == 18 and served == alone
    assert ended(process.pid for own in cluster.processes("ray::ServeReplica") for process in own)


def test_two_ranks_train_with_a_judge_on_each_node(cluster, generator, tmp_path):
    with ScriptedServer(judge(difficulty=difficulty)) as server:
        arguments = toy_arguments(generator, server.url, tmp_path / "run")
        run("mine_frontier", *arguments)
    arguments += [f"ray_address={cluster.address}", "verl.trainer.nnodes=2", "verl.trainer.total_training_steps=2"]
    arguments += ["verifier.url=null", f"verifier.model={generator}", "verifier.gpus=[1]"]
    assert "needs 6 GPUs, and the cluster has 4" in run("train", *arguments, "verifier.replicas=6", ok=False)
    holder = subprocess.Popen([sys.executable, "-c", HOLDER, cluster.address], stdin=PIPE, stdout=PIPE)
    assert holder.stdout.readline() == b"holding\n"
    log = tmp_path / "train.log"
    with subprocess.Popen(command("train", *arguments), stderr=log.open("w")) as training:
        with holder:  # Another job has the GPUs that training needs, until this block ends.
            wait_for(lambda: "Waiting for 2 GPUs" in log.read_text(), training)
        wait_for(lambda: all(cluster.processes("ray::WorkerDict")), training)
        judges = cluster.processes("vllm.entrypoints")
    assert training.returncode == 0 and all(judges)
    steps = [json.loads(line) for line in (tmp_path / "run" / "metrics.jsonl").read_text().splitlines()]
    assert len(steps) == 2 and all(step["actor/grad_norm"] > 0 and not step["reward/no_verdict"] for step in steps)
    assert (tmp_path / "run" / "generator" / "model.safetensors").exists()
    assert ended(process.pid for own in judges for process in own)


def test_no_replica_outlives_a_killed_run(cluster, generator, tmp_path):
    with ScriptedServer(lambda body: asyncio.Future()) as server:
        arguments = [*toy_arguments(generator, server.url, tmp_path / "run"), "generator.gpus=[0]"]
        with subprocess.Popen(command("generate_corpus", *arguments, f"ray_address={cluster.address}")) as generation:
            wait_for(lambda: server.busy, generation)
            family = [*cluster.processes("ray::ServeReplica"), *cluster.processes("vllm.entrypoints")]
            generation.kill()
    assert all(family) and ended(process.pid for own in family for process in own)
