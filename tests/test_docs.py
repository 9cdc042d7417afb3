"""The manual's links, examples and commands. Other tests run each command for real; here it gets the docs' own keys."""

import asyncio
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib

import pytest

from codiq_rl import cli, session
from codiq_rl.config.loading import load_config
from tests.scripted import ScriptedServer
from tests.scripted_judge import judge
from tests.toy import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    return [code for page in PAGES for code in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)]


def calls(script):
    """The arguments that a shell script gives to Python, as the shell expands them."""
    preamble = ["set -f", 'python() { printf "%q " "$@"; echo; }', "export -f python", "make() { :; }"]
    return subprocess.check_output(["bash", "-c", "\n".join([*preamble, script])], text=True, cwd=ROOT).splitlines()


def shell_calls(pattern):
    for block in blocks("sh"):
        lines = block.replace("\\\n", " ").splitlines()
        yield from calls("\n".join(line for line in lines if re.search(rf"^\w+=\(|{pattern}", line)))


def commands():
    """Each call of the product in a shell block, and in the make targets and launch scripts that the docs name."""
    found = list(shell_calls(r"^python -m codiq_rl\."))
    targets = ["make", "--silent", "--dry-run", "--assume-old=setup", "RUN=python -m codiq_rl", "demo", "learn"]
    found += calls(subprocess.check_output(targets, text=True, cwd=ROOT))
    for page in PAGES:
        found += calls("\n".join(re.findall(r"`(launch/(?:node|student)\.sh [^`]*)`", page.read_text())))
    return list(dict.fromkeys(call.removeprefix("-m ") for call in found if call.startswith("-m ")))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], anchor


@pytest.mark.parametrize("code", [code for code in blocks("python") if "assert" in code])
def test_an_example_that_asserts_holds(code):
    exec(code, {})


def test_the_filter_keeps_short_answers():
    names = {}
    exec(next(code for code in blocks("python") if "my_filter.py" in code), names)
    assert [names["keep"]({"domain": "math", "answer": answer}) for answer in ("7", "7" * 30)] == [True, False]


def test_the_session_example_runs(tmp_path, monkeypatch, capsys):
    question = "A shelf holds 4 books and 2 vases. In how many orders can they stand?"
    with ScriptedServer(lambda body: question) as writer, ScriptedServer(judge()) as judges:
        served = [f"generator.url={writer.url}", f"verifier.url={judges.url}", "judges.difficulty=llm"]
        monkeypatch.setattr(session, "load_config", lambda arguments: load_config([*arguments, *served]))
        monkeypatch.chdir(tmp_path)
        exec(next(code for code in blocks("python") if "with Session" in code), {})
    assert capsys.readouterr().out.splitlines()[-1] == "['harder', 'easier']"


def test_the_gpu_installation_has_the_projects_versions():
    pinned = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["gpu"]
    named = re.findall(r"[\w-]+==[\w.]+", "".join(block for block in blocks("sh") if "pip install" in block))
    assert named and set(named) <= set(pinned)


@pytest.mark.slow
@pytest.mark.parametrize("command", list(shell_calls("python benchmarks/")))
def test_a_benchmark_takes_the_options_that_the_docs_give(command):
    """test_benchmarks.py runs each of them at a tiny size."""
    script, *arguments = shlex.split(command)
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    usage = subprocess.check_output([sys.executable, script, "--help", "all"], text=True, cwd=ROOT, env=environment)
    options = {word.partition("=")[0] for word in arguments if word.startswith("--") or "=" in word}
    assert options <= set(usage.replace("[", " ").replace("]", " ").split())


@pytest.mark.parametrize("command", commands())
@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_a_command_passes_its_dry_run(command, tmp_path, monkeypatch, capsys):
    """Named sets of seeds are replaced by the built-in ones, and the user's files by a few sums."""
    module, *arguments = shlex.split(command)
    shutil.copytree(ROOT / "tests" / "released" / "5d7dff4", tmp_path / "runs" / "demo")
    shutil.copytree(tmp_path / "runs" / "demo" / "corpus", tmp_path / "runs" / "mine" / "corpus")
    sums = [{"question": f"What is {n} + {n}?", "level": n % 5, "solvable": n % 2} for n in range(60)]
    for name in re.findall(r"(?<=[=,])\w+\.jsonl?\b", " ".join(arguments)):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in sums))
    monkeypatch.chdir(tmp_path)
    arguments = [re.sub(r"^seeds=.*", "seeds=builtin", argument) for argument in arguments]

    def dry_run(main, kind=cli.Config, keys=""):
        result = main(load_config([*arguments, "dry_run=true"], kind))
        if result:
            asyncio.run(result)

    monkeypatch.setattr(cli, "run", dry_run)
    runpy.run_module(module, run_name="__main__")
    assert "Dry run: the settings are valid" in capsys.readouterr().out
