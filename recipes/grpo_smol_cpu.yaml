# The whole method on a laptop: SmolLM2-360M writes and is trained with LoRA, and SmolLM3-3B judges.
defaults: [device/cpu, judges/smol, student/smol, _self_]

generator:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  device: cpu
  max_tokens: 160
  concurrency: 32

evolution:
  prompt: strategies_short
  max_rounds: 4

frontier:
  min_rounds: 0  # A model this small mostly fails in its first round, so that is where its frontier lies.

verl:
  # Scaled by its deviation, a group of only ties and rejections would push as hard as one with a harder question.
  algorithm: {norm_adv_by_std_in_grpo: false}
  data: {train_batch_size: 4, max_prompt_length: 1536}
  trainer: {total_training_steps: 30, save_freq: 10}
  actor_rollout_ref:
    model:
      lora_rank: 16
      lora_alpha: 32
      enable_gradient_checkpointing: true  # Saves 4 GB, so that the run fits in 16 beside its judge.
    actor: {optim: {lr: 5e-4}}
    rollout: {n: 8}
