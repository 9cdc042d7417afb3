# @package _global_
# GRPO on the processor: one rank, with the in-process engine for rollouts.
verl:
  trainer: {device: cpu, n_gpus_per_node: 1, val_before_train: false, max_actor_ckpt_to_keep: 1}
  actor_rollout_ref:
    model:
      override_config: {+attn_implementation: sdpa}
      use_remove_padding: false
      use_fused_kernels: false
      fused_kernel_options: {impl_backend: torch}
      enable_gradient_checkpointing: false
    actor:
      strategy: fsdp2
      use_dynamic_bsz: true
      ppo_max_token_len_per_gpu: 2304
      optim: {override_optimizer_config: {+fused: true}}
      fsdp_config: {use_torch_compile: false}
    ref:
      fsdp_config: {use_torch_compile: false}
    rollout:
      name: in_process
      tensor_model_parallel_size: 1
      free_cache_engine: false
      load_format: auto
      max_num_seqs: 64
