"""Finds where the untrained generator stops getting harder, and writes those points as D_RL, its training data.

Writes chains.jsonl, train.parquet and val.parquet in run_dir/frontier. With frontier.chains=FILE, no model is called.
"""

import logging
from collections.abc import Iterable
from pathlib import Path

from codiq_rl import cli, jobs, preflight, storage
from codiq_rl.config import Config, Role
from codiq_rl.errors import CodiqError
from codiq_rl.evolution.batch import CurrentChains, describe_files, evolve_all, sum_up_closed
from codiq_rl.evolution.chain import Evolver
from codiq_rl.judges import Judges
from codiq_rl.llm import weights
from codiq_rl.llm.sizes import size_of
from codiq_rl.llm.tokens import ChatFormat
from codiq_rl.records import Chain
from codiq_rl.roles import open_models
from codiq_rl.training.verl_config import grpo_config
from data_prep.frontier import read_chains, write_frontier
from data_prep.seeds import prepare_seeds
from reward.audit import audit

log = logging.getLogger(__name__)

_NAME_THE_TOKENIZER = (
    "Mining measures prompts with the generator's tokenizer. If generator.model is only a server's alias, name the "
    "model's Hugging Face name or folder in generator.tokenizer=."
)


def _tokenizer(generator: Role, trained_model: str) -> str:
    name = generator.tokenizer or trained_model
    if generator.url and not generator.tokenizer and not Path(name).is_dir():
        try:  # Only the hub can tell a model's name from an alias such as team/generator.
            known = size_of(name) or ("/" in name and weights.folder(name, weights=False))
        except CodiqError as error:
            raise CodiqError(f"{error}\n{_NAME_THE_TOKENIZER}") from None
        if not known:
            raise CodiqError(f"No tokenizer is known for {name!r}. {_NAME_THE_TOKENIZER}")
    return name


async def _mine(config: Config, path: Path) -> CurrentChains:
    """The chains of the run's seeds, after evolving those that have none."""
    seeds = prepare_seeds(config)
    chains = CurrentChains(path, seeds)
    if jobs.is_closed(path):
        summary = sum_up_closed(chains, config, f"To train on its chains as they are, add frontier.chains={path}.")
    else:
        async with open_models(config, *Evolver.roles(config)) as models, Judges(config, models) as judges:
            await audit(config, judges, seeds)
            summary = await evolve_all(Evolver(config, models["generator"], judges), seeds, path)
    print(f"{path}: {summary}")
    return chains


async def main(config: Config) -> None:
    verl = grpo_config(config, config.generator)
    roles, folder = Evolver.roles(config), config.run_dir / "frontier"
    tokenizer = _tokenizer(config.generator, verl.actor_rollout_ref.model.path)
    if config.dry_run:
        cli.print_plan(config, *Evolver.sections(config), "frontier", stage="mine_frontier", writes=str(folder))
        return

    path = folder / "chains.jsonl"
    if not (config.frontier.chains or jobs.is_closed(path)):
        preflight.check_machine(config, roles)
    chat = ChatFormat(tokenizer)  # Before the long part, since this can fail.
    longest = verl.data.max_prompt_length
    with storage.locked(folder):
        if (folder / "train.parquet").exists():
            storage.mark_outdated(folder, "mine_frontier")
        chains: Iterable[Chain]
        if config.frontier.chains:
            chains = read_chains(config.frontier.chains, config)
        else:
            chains = await _mine(config, path)
        outcome = write_frontier(
            chains,
            config,
            fits=lambda prompt: len(chat.prompt(prompt, thinking=config.generator.thinking)) <= longest,
            batch_size=verl.data.train_batch_size,
        )
    print(f"{folder}: {outcome}")
    files = [Path(source) for source in config.frontier.chains]
    for note in chains.notes if isinstance(chains, CurrentChains) else describe_files(files):
        log.warning(note)


if __name__ == "__main__":
    cli.run(main, keys="seeds limit generator.model evolution.max_rounds frontier target.band token_cap")
