import unittest

import torch


class TestLinear(unittest.TestCase):
    def test_the_shape_of_its_output(self):
        self.assertEqual(torch.nn.Linear(4, 2)(torch.ones(3, 4)).shape, (3, 2))

    @unittest.skipUnless(torch.cuda.is_available(), "needs a GPU")
    def test_it_stays_on_the_gpu(self):
        self.assertTrue(torch.nn.Linear(4, 2).cuda()(torch.ones(3, 4).cuda()).is_cuda)


if __name__ == "__main__":
    unittest.main()
