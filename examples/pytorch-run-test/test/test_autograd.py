import unittest

import torch


class TestAutograd(unittest.TestCase):
    def test_the_gradient_of_a_square(self):
        x = torch.tensor(3.0, requires_grad=True)
        (x * x).backward()
        self.assertEqual(x.grad.item(), 6.0)


if __name__ == "__main__":
    unittest.main()
