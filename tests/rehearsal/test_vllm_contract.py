"""Our flags, requests and readings against vLLM's own argument parser and HTTP front end. No GPU is needed.

Only the engine core, which would run the model, is replaced by a script.
"""

import asyncio
import math
import re
import socket
from contextlib import asynccontextmanager

import pytest

from codiq_rl.config import Role
from codiq_rl.config.loading import load_config, recipe_names
from codiq_rl.errors import CodiqError, ContextOverflow, Unavailable
from codiq_rl.judges.solvability import Verdict
from codiq_rl.llm import Request
from codiq_rl.llm.server import ServerEngine
from codiq_rl.llm.tokens import ChatFormat
from codiq_rl.llm.vllm import arguments
from codiq_rl.planning.placement import place

pytestmark = pytest.mark.anyio

ASK = [{"role": "user", "content": "What is the sum?"}]
CONTEXT, KEY = 256, "the-key"


@pytest.fixture(scope="module", autouse=True)
def without_a_gpu():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_NO_USAGE_STATS", "1")
        patch.setenv("VLLM_HOST_IP", "127.0.0.1")
        patch.setenv("VLLM_API_KEY", KEY)
        from vllm import platforms
        from vllm.platforms.cpu import CpuPlatform

        if platforms.current_platform.is_unspecified():
            patch.setattr(platforms, "current_platform", CpuPlatform())
        yield


def parse(command):
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser, serve = FlexibleArgumentParser(), ServeSubcommand()
    serve.subparser_init(parser.add_subparsers(dest="subparser"))
    flags = parser.parse_args(command)
    serve.validate(flags)
    flags.model = flags.model_tag
    return flags


class ScriptedCore:
    """Writes `replies` in turn, as far as each request's token limit allows."""

    errored, is_running, input_processor = False, True, None

    def __init__(self, flags, replies):
        from vllm.config import VllmConfig
        from vllm.engine.arg_utils import AsyncEngineArgs
        from vllm.renderers import renderer_from_config

        self.model_config = AsyncEngineArgs.from_cli_args(flags).create_model_config()
        self.vllm_config = VllmConfig(model_config=self.model_config)
        self.renderer = renderer_from_config(self.vllm_config)
        self.tokenizer, self.replies, self.prompts, self.sampling = self.renderer.tokenizer, list(replies), [], []

    async def is_tracing_enabled(self):
        return False

    def check_admission(self, *_, **__):
        """It takes any number of requests."""

    async def generate(self, prompt, sampling, request_id, **_):
        from vllm.logprobs import Logprob
        from vllm.outputs import CompletionOutput, RequestOutput

        prompt, reply, logprobs = prompt["prompt_token_ids"], "Hello there", None
        if not re.search(r"\nHi<", self.tokenizer.decode(prompt)):  # The client's probes are not the test's.
            self.prompts.append(prompt)
            self.sampling.append(sampling)
            reply = self.replies.pop(0)
        if isinstance(reply, dict):
            top = {self.tokenizer.encode(text)[0]: Logprob(math.log(p), 1, text) for text, p in reply.items()}
            reply, logprobs = next(iter(reply)), [top]
        whole = self.tokenizer.encode(reply)
        tokens = whole[: sampling.max_tokens]
        ending = reply if reply in ("abort", "error") else "stop" if tokens == whole else "length"
        output = CompletionOutput(0, self.tokenizer.decode(tokens), tokens, None, logprobs, finish_reason=ending)
        yield RequestOutput(request_id, None, prompt, None, [output], finished=True)


@asynccontextmanager
async def served(folder, *replies, flags=(), key=KEY, name="m"):
    import uvicorn
    from vllm.entrypoints.launchers.api_server.app_state import init_app_state
    from vllm.entrypoints.launchers.app import build_app

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        parsed = parse([*arguments(Role(model="m", context=CONTEXT), folder, port), *flags])
        core = ScriptedCore(parsed, replies)
        app = build_app(parsed, ("generate",), core.model_config)
        await init_app_state(core, app.state, parsed, ("generate",))
        server = app.state.server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="critical"))
        serving = asyncio.create_task(server.serve([listener]))
        engine = ServerEngine(Role(model=name, url=f"http://127.0.0.1:{port}", retries=1), key)
        try:
            await engine.start()
            yield engine, core
        finally:
            await engine.close()
            server.should_exit = True
            await serving


def request(**changes):
    return Request(**{"messages": ASK, "max_tokens": 100, "temperature": 0.7} | changes)


def test_the_flags_of_every_served_role_parse(tmp_path):
    configs = [load_config([f"recipe={recipe}"]) for recipe in recipe_names()]
    names = ("generator", "verifier", "solver", "student")
    roles = [place(config, [name]).role(name) for config in configs for name in names]
    commands = {tuple(arguments(role, tmp_path, 8123)): role for role in roles if role and role.gpus}
    assert commands
    for command, role in commands.items():
        flags = parse(list(command))
        assert (flags.host, flags.port, flags.served_model_name) == ("127.0.0.1", 8123, [role.model])
        assert (flags.tensor_parallel_size, flags.max_model_len) == (role.tensor_parallel, role.context)
        assert (flags.gpu_memory_utilization, flags.max_num_seqs) == (role.gpu_memory, role.concurrency)


async def test_a_request_arrives_as_the_tokens_and_settings_that_training_uses(tiny_model):
    async with served(tiny_model, "Hmm</think>What is", "{}") as (engine, core):
        reply = await engine.chat(request(thinking=True, seed=3, top_p=0.9))
        await engine.chat(request(json_schema=Verdict.model_json_schema()))
    chat, (first, second) = ChatFormat(str(tiny_model)), core.sampling
    assert core.prompts == [chat.prompt(ASK, thinking=True), chat.prompt(ASK, thinking=False)]
    assert (first.temperature, first.top_p, first.top_k, first.seed, first.max_tokens) == (0.7, 0.9, 0, 3, 100)
    assert second.structured_outputs.json == Verdict.model_json_schema()
    assert (reply.thinking, reply.text, reply.usage.prompt) == ("Hmm", "What is", len(core.prompts[0]))
    assert engine.context == CONTEXT


@pytest.mark.parametrize("flags", [[], ["--reasoning-parser=qwen3"], ["--reasoning-parser=deepseek_r1"]])
async def test_thinking_with_and_without_a_reasoning_parser(tiny_model, flags):
    long = "What is the sum" * 50
    async with served(tiny_model, "Hmm</think>Q?", long, long, "Q?", flags=flags) as (engine, core):
        whole = await engine.chat(request(thinking=True))
        cut = await engine.chat(request(thinking=True))
        budgeted = await engine.chat(request(thinking=True, thinking_budget=4))
    assert (whole.thinking, whole.text, whole.cut_off) == ("Hmm", "Q?", False)
    assert (cut.text, cut.cut_off) == ("", True)
    assert (budgeted.text, budgeted.cut_off) == ("Q?", False)
    assert core.tokenizer.decode(core.prompts[-1]).endswith(f"<think>\n{budgeted.thinking}\n</think>\n\n")


async def test_choose_continues_the_prefill(tiny_model):
    async with served(tiny_model, {" Yes": 0.7, " No": 0.2}) as (engine, core):
        choice = await engine.choose(ASK, "Answer:", [" No", " Yes"])
    assert choice.probabilities == pytest.approx([0.2, 0.7])
    assert core.prompts == [ChatFormat(str(tiny_model)).prompt(ASK, thinking=False, prefill="Answer:")]
    assert core.sampling[0].logprobs <= core.model_config.max_logprobs


async def test_the_probes_find_that_vllm_takes_everything(tiny_model):
    async with served(tiny_model) as (engine, _):
        dialect = await engine.dialect(engine.role)
        assert (dialect.limit_name, dialect.refused, dialect.counts_tokens) == ("max_tokens", set(), True)
        assert [await engine.prefill_fault(dialect, thinking) for thinking in (False, True)] == [None, None]


async def test_overflows(tiny_model):
    async with served(tiny_model, "Q?", "Q?") as (engine, core):
        for max_tokens in (CONTEXT - 2, CONTEXT + 1):
            assert (await engine.chat(request(max_tokens=max_tokens))).text == "Q?"
            assert core.sampling[-1].max_tokens == CONTEXT - len(core.prompts[-1])
        for length in (CONTEXT, 1000 * CONTEXT):
            long = [{"role": "user", "content": "z" * length}]
            with pytest.raises(ContextOverflow):
                await engine.chat(request(messages=long))
            with pytest.raises(ContextOverflow):
                await engine.choose(long, "Answer:", [" Yes"])


async def test_aborted_and_failed_generations_are_retried(tiny_model):
    async with served(tiny_model, "abort", "Q?", "error", "abort") as (engine, _):
        assert (await engine.chat(request())).text == "Q?"
        with pytest.raises(Unavailable):
            await engine.chat(request())


@pytest.mark.parametrize(("wrong", "error"), [({"key": "other"}, "refused the key"), ({"name": "n"}, "It lists: m")])
async def test_a_wrong_key_or_name(tiny_model, wrong, error):
    with pytest.raises(CodiqError, match=error):
        async with served(tiny_model, **wrong):
            pass
