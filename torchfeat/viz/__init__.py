"""Pictures of features, models and results. Each function returns a matplotlib `Figure`, and none opens a window.

`__init__.pyi` lists them. They are imported on first use, since matplotlib takes half a second.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
