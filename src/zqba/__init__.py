"""How much accuracy does an image classifier lose to changes made without ever querying it?"""

import lazy_loader

__version__ = "0.4.0"

# The names in `__init__.pyi` are imported on first use, so `zqba --help` does not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
