"""A node whose GPUs are the processor: vLLM's CPU build, and a stand-in for nvidia-smi. `make rehearse` runs these."""

import importlib.util
import os

import pytest

from tests.toy import ROOT

collect_ignore_glob = [] if importlib.util.find_spec("vllm") else ["test_*.py"]

VARIABLES = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "TORCH_COMPILE_DISABLE": "1",
}


@pytest.fixture(scope="session")
def cpu_node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("node")
    # VeRL asks for the version of a distribution called vllm, and the CPU build has another name.
    (about := folder / "vllm-0.32.0+cpu.dist-info").mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: vllm\nVersion: 0.32.0+cpu\n")
    (about / "entry_points.txt").write_text("[vllm.general_plugins]\ncpu = tests.rehearsal.plugin:install\n")
    rows = "".join(f"{index}, GPU-{index}, 81559, 81000\n" for index in range(3))
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{rows}'\n")
    (folder / "nvidia-smi").chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in VARIABLES.items():
            patch.setenv(name, value)
        patch.setenv("PYTHONPATH", f"{folder}:{ROOT}")
        patch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
        patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        yield
