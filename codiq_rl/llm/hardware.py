"""What the processor does well."""

import ctypes
import os

CPU_TUNING = {
    # OpenMP's threads wait for each other by spinning, by default so long that another busy program makes torch ten
    # times slower. This costs nothing on an idle machine.
    "GOMP_SPINCOUNT": "10000",
    # Each new batch shape gets kernels of its own, of which two caches would keep 1,024 each.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "256",
    "LRU_CACHE_CAPACITY": "256",
}
KEEP_MEMORY = {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**36)}
"""Has a new process reuse freed tensors' memory, which glibc would otherwise return and then fault in again."""
_KEEP_SOME_MEMORY = {
    "MALLOC_ARENA_MAX": (-8, 1),
    "MALLOC_MMAP_THRESHOLD_": (-3, 2**25),
    "MALLOC_TRIM_THRESHOLD_": (-1, 2**28),
}
"""The same for a step's activations in this process: each variable's number for `mallopt`, and its value."""


def tune_cpu() -> None:
    """Takes effect only before torch is imported. What the user has set stays."""
    os.environ.update(CPU_TUNING | dict(os.environ))
    for variable, setting in _KEEP_SOME_MEMORY.items():
        if variable not in os.environ and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
            mallopt(*setting)


def release_memory() -> None:
    """Hands freed memory back to the system, which glibc would keep, so that another process can have it."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def pick_device(device: str) -> str:
    import torch

    return ("cuda" if torch.cuda.is_available() else "cpu") if device == "auto" else device


def has_int8_kernels() -> bool:
    import torch

    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def fast_dtype(device: str) -> str:
    """bfloat16 where there are instructions for it; elsewhere it is emulated, and much slower than float32."""
    import torch

    if device == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        allowed = torch.backends.cpu.get_cpu_capability() == "AVX512"  # ATEN_CPU_CAPABILITY can rule it out.
        native = device == "cpu" and allowed and torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if native else "float32"
