import os
import subprocess
import sys
import zipfile
from functools import partial

import pytest

from tests.toy import ROOT


def test_the_wheel_holds_every_file_and_runs_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "installed")
    packages = (ROOT / name for name in ("codiq_rl", "reward", "data_prep", "recipes"))
    files = [path.relative_to(ROOT) for package in packages for path in package.rglob("*.*") if path.suffix != ".pyc"]
    assert {".py", ".yaml", ".jsonl", ".safetensors"} <= {path.suffix for path in files}
    assert [path for path in files if not (tmp_path / "installed" / path).exists()] == []

    # The current folder comes first on Python's path, so this runs the wheel's copy.
    subprocess.run([sys.executable, "-m", "codiq_rl.prepare_seeds"], cwd=tmp_path / "installed", check=True)
    assert (tmp_path / "installed" / "runs" / "default" / "seeds.jsonl").read_text().count("\n") >= 200


@pytest.mark.parametrize("name", ["reward", "data_prep", "recipes"])
def test_a_users_file_with_the_name_of_our_package_is_never_run(name, tmp_path):
    (tmp_path / f"{name}.py").write_text("raise SystemExit('it ran')")
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONSAFEPATH": ""}  # A dry run of train may have set it.
    start = partial(subprocess.run, cwd=tmp_path, env=environment, capture_output=True)
    assert start([sys.executable, "-m", "codiq_rl.evaluate", "--help"]).returncode == 0
    assert f"{name}.py hides".encode() in start([sys.executable, "-c", "import codiq_rl.session"]).stderr


@pytest.mark.parametrize(("given", "used"), [("1500000000", 24 * 3600), ("30", 30)])
def test_the_hubs_timeout_is_one_that_its_client_can_wait_for(given, used):
    script = "import codiq_rl; from huggingface_hub import constants; print(constants.HF_HUB_ETAG_TIMEOUT)"
    environment = os.environ | {"HF_HUB_ETAG_TIMEOUT": given}
    assert int(subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=environment)) == used
