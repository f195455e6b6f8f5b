"""The two steps of every demo: `prep`, where the reader can see it, and a loop that must learn."""

import shlex
import subprocess
from collections.abc import Callable, Iterable
from statistics import fmean
from typing import Any

import torch

from scripts import prep


def show_prep(*arguments: object) -> None:
    print("$ prep", shlex.join(map(str, arguments)), flush=True)
    if status := subprocess.run(prep(*arguments)).returncode:
        raise SystemExit(status)


def train(
    model: torch.nn.Module,
    loader: Iterable[Any],
    loss_of: Callable[[Any], torch.Tensor],
    epochs: int,
    learning_rate: float,
) -> None:
    """Print each epoch's loss, and fail unless it halves: a smaller fall could be chance."""
    optimizer = torch.optim.Adam(model.parameters(), learning_rate)
    means = []
    for epoch in range(epochs):
        losses = []
        for batch in loader:
            loss = loss_of(batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        means.append(fmean(losses))
        print(f"epoch {epoch}: {len(losses)} steps, mean loss {means[-1]:.4f}", flush=True)
    change = f"from {means[0]:.4f} to {means[-1]:.4f}"
    if not means[-1] < means[0] / 2:
        raise SystemExit(f"error: the loss should at least halve, but went {change}.")
    print(f"The loss fell {change}.")
