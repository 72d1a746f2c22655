import unittest

import torch

# isort: split
# Importing it registers its operators, and needs torch's libraries to be loaded.
import leaky  # noqa: F401


class TestExtension(unittest.TestCase):
    def test_its_operator(self):
        result = torch.ops.leaky.relu(torch.tensor([-4.0, 2.0]), 0.25)
        self.assertEqual(result.tolist(), [-1.0, 2.0])


if __name__ == "__main__":
    unittest.main()
