from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

setup(
    name="leaky",
    ext_modules=[CppExtension("leaky", ["leaky.cpp"], extra_compile_args=["-O0", "-g0"])],
    cmdclass={"build_ext": BuildExtension.with_options(use_ninja=True)},
)
