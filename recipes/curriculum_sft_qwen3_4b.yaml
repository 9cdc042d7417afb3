# Qwen3-4B imitates the solver's agreed solutions, thinking included.
defaults: [judges/qwen3, student/qwen3, _self_]

task: student_sft
made_for: 8x80
generator: {model: Qwen/Qwen3-8B}

verl:
  data: {train_batch_size: 128, max_length: 32768}
  model:
    override_config: {+attn_implementation: flash_attention_2}
    use_fused_kernels: true  # The logits of 32,768 tokens would take 10 GB, and as much again for their gradient.
    fused_kernel_options: {impl_backend: torch}  # The one that can be rehearsed on a processor.
  optim: {lr: 1e-5, lr_scheduler_type: cosine, lr_warmup_steps_ratio: 0.05, min_lr_ratio: 0.1}
  trainer: {device: cuda, total_epochs: 1, save_freq: 50, test_freq: 100, max_ckpt_to_keep: 1}
