"""A plugin for vLLM's CPU build."""

import os


def install():
    import torch
    from vllm.model_executor.layers import utils
    from vllm.model_executor.model_loader import reload
    from vllm.utils import system_utils

    def plain_product(layer, remove_weight):
        layer.cpu_linear = torch.nn.functional.linear

    def fork():
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"

    if "VERL_REPLICA_RANK" in os.environ:  # It would repack each weight and drop it, so training could not replace it.
        utils.dispatch_cpu_unquantized_gemm = plain_product
        # VeRL calls these, which came with a later vLLM. They undo and redo such packing, so here they have no work.
        reload.start_reload = reload.finish_reload = lambda *_: None
    else:  # As on a GPU. A process that is spawned instead takes ten seconds to import vLLM again.
        system_utils._maybe_force_spawn = fork
