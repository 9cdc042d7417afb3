# @package _global_
# GRPO on GPUs: FSDP2 and flash-attn for the update, and vLLM on the same GPUs for rollouts. The planner sets the
# placement, the micro-batch and the offloading: see codiq_rl/planning.
made_for: 8x80
verl:
  trainer: {device: cuda, save_freq: 10, test_freq: 20, max_actor_ckpt_to_keep: 2}
  data: {val_max_samples: 256}
  actor_rollout_ref:
    model:
      override_config: {+attn_implementation: flash_attention_2}
      use_remove_padding: true
      enable_gradient_checkpointing: true
      use_fused_kernels: true  # The logits of 30,000 tokens would take 9 GB, and as much again for their gradient.
      fused_kernel_options: {impl_backend: torch}  # The one that can be rehearsed on a processor.
    actor:
      strategy: fsdp2
      use_dynamic_bsz: true
      use_kl_loss: true
      kl_loss_coef: 0.001
      kl_loss_type: low_var_kl
      entropy_coeff: 0
    rollout: {name: vllm}
