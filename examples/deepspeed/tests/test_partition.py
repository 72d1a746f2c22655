from pathlib import Path

import partition
import torch

from gpu_test.deepspeed import DistributedFixture, DistributedTest

WEIGHTS = torch.arange(6.0)


class TestSlices(DistributedTest):
    world_size = 2
    reuse_dist_env = True

    def test_each_rank_has_a_half(self):
        assert len(partition.own_slice(WEIGHTS)) == 3

    def test_gathering_restores_the_whole(self):
        assert partition.gather(partition.own_slice(WEIGHTS)).tolist() == WEIGHTS.tolist()


class saved_by_three(DistributedFixture):
    world_size = 3

    def run(self, class_tmpdir):
        partition.save(partition.own_slice(WEIGHTS), Path(class_tmpdir))


class TestCheckpoint(DistributedTest):
    world_size = 2

    def test_it_loads_on_fewer_ranks(self, saved_by_three, class_tmpdir):
        assert partition.gather(partition.load(Path(class_tmpdir))).tolist() == WEIGHTS.tolist()
