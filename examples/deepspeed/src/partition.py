"""Keeps one slice of a tensor on each rank."""

from pathlib import Path

import deepspeed.comm as dist
import torch
from deepspeed.accelerator import get_accelerator


def own_slice(whole: torch.Tensor) -> torch.Tensor:
    device = get_accelerator().current_device_name()
    return whole.chunk(dist.get_world_size())[dist.get_rank()].to(device, copy=True)


def gather(part: torch.Tensor) -> torch.Tensor:
    parts = [torch.empty_like(part) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, part)
    return torch.cat(parts)


def save(part: torch.Tensor, folder: Path) -> None:
    torch.save(part.cpu(), folder / f"{dist.get_rank():05}.pt")


def load(folder: Path) -> torch.Tensor:
    """This rank's slice, however many ranks saved."""
    return own_slice(torch.cat([torch.load(file) for file in sorted(folder.glob("*.pt"))]))
