# @package _global_
# Who labels the corpus and who learns from it, on a laptop.
solver:
  model: HuggingFaceTB/SmolLM3-3B
  device: cpu
  temperature: 0.6
  thinking: false
  thinking_budget: null
  max_tokens: 384
  concurrency: 48
  cache_gb: 1.4

student:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  device: cpu
  temperature: 0.7
  max_tokens: 256

curriculum:
  samples: 7
  val_share: 0.15
