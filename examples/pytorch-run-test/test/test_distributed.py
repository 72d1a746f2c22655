"""With MPI, each rank runs this file. With another backend, each test starts its own ranks."""

import os
import unittest

import torch
import torch.distributed as dist

BACKEND = os.environ["BACKEND"]


def all_reduce(rank, world_size):
    device = f"cuda:{rank}" if BACKEND == "nccl" else "cpu"
    # A torch that was built without MPI still gets its ranks from mpiexec.
    backend = BACKEND if dist.is_backend_available(BACKEND) else "gloo"
    dist.init_process_group(backend, os.environ["INIT_METHOD"], rank=rank, world_size=world_size)
    total = torch.tensor([rank + 1], device=device)
    dist.all_reduce(total)
    dist.destroy_process_group()
    assert total.item() == sum(range(1, world_size + 1))


class TestCollectives(unittest.TestCase):
    def test_all_reduce(self):
        if BACKEND == "mpi":
            all_reduce(*(int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE")))
        else:
            size = int(os.environ["WORLD_SIZE"])
            start = "spawn" if BACKEND == "nccl" else "fork"
            torch.multiprocessing.start_processes(all_reduce, (size,), size, start_method=start)


if __name__ == "__main__":
    unittest.main()
