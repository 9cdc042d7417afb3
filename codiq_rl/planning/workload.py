"""The tokens that each role handles, at the paper's lengths. They decide the GPUs' split and the plan's hours."""

from typing import NamedTuple

from codiq_rl.config import Config, Role
from codiq_rl.evolution.prompts import Prompt

# The paper's corpus has 4.2 accepted rounds a chain, most chains end with a rejected one, and its generator writes
# 7,500 tokens in 3.4 rounds.
ATTEMPTS, QUESTION_TOKENS, REPLY_TOKENS = 5, 1073, 2200
# The rest are guesses.
VERDICT_TOKENS, SOLUTION_TOKENS, THINKING_TOKENS = 100, 500, 8000
SOLVABLE_SHARE, VERIFIED_SHARE, IN_BAND_SHARE = 0.8, 0.5, 0.3
"""Of candidates, and the last of chains."""
VOTE_LENGTH = 1.3
"""The replies that a vote takes, over the lead that it needs."""
WRITING_COST, TRAINING_COST = 8, 5
"""The time that a token takes, where reading one takes 1. Training is four passes, and the reference model's."""


class Tokens(NamedTuple):
    read: float = 0
    """Beyond what a prefix cache holds."""
    written: float = 0
    trained: float = 0

    def times(self, count: float) -> Tokens:
        return Tokens(*(count * tokens for tokens in self))

    @property
    def cost(self) -> float:
        return self.read + WRITING_COST * self.written + TRAINING_COST * self.trained


def opening_tokens(config: Config) -> int:
    """The generator's prompt, before any question."""
    opening = Prompt.load(config.evolution.prompt).conversation(["?"], "math")
    return sum(len(message["content"]) for message in opening) // 4


def _question_tokens(config: Config) -> int:
    return min(QUESTION_TOKENS, config.generator.max_tokens)


def solution(config: Config, role: Role) -> Tokens:
    """For one attempt at a question."""
    written = SOLUTION_TOKENS + (role.thinking_budget or THINKING_TOKENS) * role.thinking
    return Tokens(_question_tokens(config), min(written, role.max_tokens))


def candidate(config: Config, name: str) -> Tokens:
    """What the role `name` does for one candidate question."""
    question, role = _question_tokens(config), config.role(name)
    if name == "generator":
        return Tokens(question, min(REPLY_TOKENS, role.max_tokens))
    if name == "solver":
        return solution(config, role).times(SOLVABLE_SHARE * VOTE_LENGTH * config.judges.lead)
    if name == "student":
        return solution(config, role).times(VERIFIED_SHARE * config.target.samples / 2)
    verdict = min(VERDICT_TOKENS + THINKING_TOKENS * role.thinking, role.max_tokens)
    if name == "ranker":
        return Tokens(2 * question, verdict if config.judges.ranking == "listwise" else 2).times(SOLVABLE_SHARE)
    return Tokens(question, verdict if name == "verifier" and config.judges.solvability == "written" else 0)


def sample(config: Config, group_size: int) -> Tokens:
    """What the model in training does for one sample."""
    question = _question_tokens(config)
    if config.task == "student_sft":
        return Tokens(trained=question + solution(config, config.solver).written)
    if config.task == "generator":
        prompt, written = opening_tokens(config) + 2 * question, candidate(config, "generator").written
    else:
        prompt, written = question, solution(config, config.role("student")).written
    return Tokens(prompt / group_size, written, written + prompt / (group_size if config.shared_prefix else 1))
