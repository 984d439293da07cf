"""Choose the device, the precision and the pack size for this machine."""

import ctypes
import gc
import os
import platform

import torch

from ...runtime.errors import UserError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f"device: torch finds no {name} on this machine. Use auto or cpu.")
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    return device


def choose_precision(name: str, device: torch.device, training: bool) -> str:
    """On a CPU, scores stay in fp32 so that plain transformers gives the same ones."""
    if name != "auto":
        return name
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    # Without bf16 units, a CPU's bf16 matmuls are ten times slower than fp32 ones.
    has_units = torch.cpu.get_capabilities().get("avx512_bf16") and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return "bf16" if training and has_units else "fp32"


def autocast(device: torch.device, dtype: torch.dtype, many_passes: bool = False) -> torch.autocast:
    """For one pass, its cache of narrowed weights would only be a second copy of the model."""
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16, cache_enabled=many_passes)


def prefers_onednn() -> bool:
    """MKL, torch's default for fp32, runs slow code on AMD. oneDNN, also inside torch, is up to twice as fast there."""
    is_amd = str(torch.cpu.get_capabilities().get("cpu_name", "")).startswith("AMD")
    return is_amd and torch.backends.mkldnn.is_available()


def tune_memory(sharded: bool) -> None:
    """Every pack has a new length, which the defaults of both oneDNN and glibc handle badly."""
    gc.set_threshold(700)  # Python's own
    # oneDNN would keep the kernels of the last 1,024 shapes: 350 MB that are never used again.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "128")
    if platform.libc_ver()[0] != "glibc":
        return
    trim_threshold, mmap_threshold, libc = -1, -3, ctypes.CDLL(None)
    if sharded:  # hand back each layer's gathered weights, or the heap would grow as large as a replica's
        libc.mallopt(mmap_threshold, 2**18)
        libc.malloc_trim(0)
    else:
        # Keep freed activations for the next pack, in place of faulting them in afresh.
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(mmap_threshold, 2**25)  # the largest allowed
