"""Takes the place of SGLang's compiled CPU kernels, which PyPI does not have.

Without AMX, SGLang computes with PyTorch's own operators. It only imports the kernels, except for the hash
from which it draws seeded samples. Any other kernel raises if it is called.
"""

import torch

# Compiling SGLang's small sampling functions takes longer than all that the tests generate.
torch.compiler.set_stance("force_eager")


@torch.library.custom_op("sgl_kernel::murmur_hash32_cpu", mutates_args=())
def _random_bits(seeds: torch.Tensor, positions: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
    keys = zip(seeds.tolist(), positions.tolist(), strict=True)
    generators = (torch.Generator().manual_seed(hash(key) % 2**32) for key in keys)
    rows = [torch.randint(2**32, columns.shape, generator=generator) for generator in generators]
    return torch.stack(rows).to(torch.uint32)


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def kernel(*arguments, **keywords):
        raise NotImplementedError(f"the tests have no stand-in for sgl_kernel.{name}")

    return kernel
