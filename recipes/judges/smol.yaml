# @package _global_
# Chosen by calibrate's figures, which are in docs/judges.md.
verifier:
  model: HuggingFaceTB/SmolLM3-3B
  device: cpu
  temperature: 0
  max_tokens: 256
  cache_gb: 0.8

judges:
  solvability: auto  # The head's probe, unless you name another verifier.
  threshold: 0.75  # At 0.5 the generator learns to write garbled questions that the probe only just passes.
  difficulty: value_network
  head: smol
  value:
    model: HuggingFaceTB/SmolLM3-3B  # One pass over a question gives both its solvability and its difficulty.
    device: cpu
