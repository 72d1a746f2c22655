#include <Python.h>

#include <ATen/core/Tensor.h>
#include <torch/library.h>

static at::Tensor relu(const at::Tensor& x, double slope) { return x.maximum(x.mul(slope)); }

TORCH_LIBRARY(leaky, library) { library.def("relu", relu); }

PyMODINIT_FUNC PyInit_leaky() {
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "leaky"};
  return PyModule_Create(&module);
}
