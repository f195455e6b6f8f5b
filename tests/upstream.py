"""Running the upstream code that a recipe must agree with."""

import sys
import types
from unittest import mock

import numpy as np
import torch


def to_tensor(image):
    return torch.from_numpy(np.array(image)).permute(2, 0, 1).float().div(255)


def load_upstream(external, recipe, stand_ins):
    """`stand_ins` gives the contents of each module that the code imports and we lack."""
    modules = {}
    for path, names in stand_ins.items():
        parts = path.split(".")
        for depth in range(1, len(parts) + 1):
            modules.setdefault(".".join(parts[:depth]), types.ModuleType(path))
        vars(modules[path]).update(names)
    for path, module in modules.items():
        parent, _, name = path.rpartition(".")
        if parent:
            setattr(modules[parent], name, module)
    upstream = types.ModuleType(recipe)
    upstream.__package__ = recipe  # For its relative imports.
    with mock.patch.dict(sys.modules, modules):
        exec((external / f"reference/{recipe}.py.txt").read_text(), vars(upstream))
    return upstream
