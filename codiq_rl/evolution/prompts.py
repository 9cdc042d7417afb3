"""What the generator is asked. A prompt is text with one placeholder, so nothing in a question is ever interpreted."""

from collections.abc import Sequence
from pathlib import Path

import yaml
from pydantic import ConfigDict, ValidationError

from codiq_rl import storage
from codiq_rl.errors import CodiqError
from codiq_rl.llm import Message
from codiq_rl.records import Domain, Record

PLACEHOLDER = "{question}"
_SHIPPED = {path.stem: path for path in sorted(Path(__file__).with_name("prompt_files").glob("*.yaml"))}


class Requests(Record):
    """The user's turns for one domain."""

    model_config = ConfigDict(extra="forbid")

    first: str
    again: str = "Now write a harder version of your last question. Reply with the new question alone."
    examples: tuple[tuple[str, ...], ...] = ()
    """Chains that are shown as earlier turns: each a question and its harder versions."""

    def turn(self, round: int, question: str) -> Message:
        return {"role": "user", "content": (self.again if round else self.first).replace(PLACEHOLDER, question)}


class Prompt(Record):
    model_config = ConfigDict(extra="forbid")

    system: str = ""
    library: str = ""
    """Opens the first message for both domains, so that all requests share it as a prefix."""
    math: Requests
    code: Requests

    @classmethod
    def load(cls, name_or_path: str | Path) -> Prompt:
        """A shipped prompt, a YAML file of the same shape, or a text file that holds the first message."""
        path = _SHIPPED.get(str(name_or_path)) or Path(name_or_path).expanduser()
        if not path.is_file():
            raise CodiqError(f"The prompt {name_or_path} is no file, and none of {', '.join(_SHIPPED)}.")
        try:
            text = path.read_text(encoding="utf-8-sig")
            plain = {"math": {"first": text.strip()}, "code": {"first": text.strip()}}
            prompt = cls.model_validate(yaml.safe_load(text) if path.suffix in (".yaml", ".yml") else plain)
        except (UnicodeDecodeError, yaml.YAMLError, ValidationError) as error:
            raise CodiqError(f"Can't read the prompt {path}: {error}") from None
        if PLACEHOLDER not in prompt.math.first or PLACEHOLDER not in prompt.code.first:
            raise CodiqError(f"The first message in {path} must hold {PLACEHOLDER} where the seed goes.")
        return prompt

    @property
    def digest(self) -> str:
        return storage.digest(self.model_dump())

    def conversation(self, questions: Sequence[str], domain: Domain) -> list[Message]:
        """Given Q0 to Qk, the conversation that asks for a harder Qk. It extends the one for Q0 to Qk-1."""
        requests: Requests = getattr(self, domain)
        turns = [turn for example in requests.examples for turn in _exchanges(requests, example)]
        turns += [*_exchanges(requests, questions), requests.turn(len(questions) - 1, questions[-1])]
        if self.library:
            turns[0]["content"] = f"{self.library.rstrip()}\n\n{turns[0]['content']}"
        return [{"role": "system", "content": self.system}, *turns] if self.system else turns


def _exchanges(requests: Requests, questions: Sequence[str]) -> list[Message]:
    return [
        turn
        for round, harder in enumerate(questions[1:])
        for turn in (requests.turn(round, questions[round]), {"role": "assistant", "content": harder})
    ]
