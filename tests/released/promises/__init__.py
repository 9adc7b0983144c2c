"""What users of the release may rely on. Every module here is part of the net, with no list to keep."""

import importlib
import pkgutil

for module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{module.name}")
