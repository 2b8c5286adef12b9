"""Makes TorchScript models, of which users still have many. torch 2.16 hides these functions."""

from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._trace import trace

__all__ = ["freeze", "script", "trace"]
