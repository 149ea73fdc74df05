"""What a worker runs. Private: import the public names from ``marginbench``."""

import lazy_loader

# The public names are listed in ``__init__.pyi``, where type checkers read them too. Each loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
