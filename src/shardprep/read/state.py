"""A loader's place in its data, as a checkpoint keeps it."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

from shardprep.errors import OptionError
from shardprep.interface.hashing import derive_key
from shardprep.interface.options import one_of, whole_number
from shardprep.read.batching import Batching, Leg, Shares

_VERSION = 1

Shuffling = bool | Literal["full"]


@dataclasses.dataclass(frozen=True)
class LoaderState:
    """It names no rank, so any rank's state restores them all."""

    dataset: str
    view: str
    """The split, or the weights of a mix."""
    shuffle: Shuffling
    seed: int
    samples_per_epoch: int
    epoch: int
    legs: tuple[Leg, ...] = ()

    @property
    def key(self) -> int:
        return derive_key(self.seed, self.epoch)

    def split_at(self, batching: Batching) -> tuple[tuple[Leg, ...], int]:
        """The legs that are over, and the steps already taken with `batching`."""
        if self.legs and self.legs[-1].batching == batching:
            return self.legs[:-1], self.legs[-1].steps
        return self.legs, 0

    def after(self, batching: Batching, steps: int) -> "LoaderState":
        if not steps:
            return self
        earlier, taken = self.split_at(batching)
        return dataclasses.replace(self, legs=(*earlier, Leg(batching, taken + steps)))

    def skipping(self, count: int, batching: Batching) -> "LoaderState":
        """From the start of an epoch, the state with `count` samples behind it."""
        samples = self.samples_per_epoch
        shares = Shares(samples, batching)
        # Whole steps first, so that a shuffled epoch goes on as if they had been taken.
        per_step = batching.world_size * batching.batch_size
        steps = min(count // per_step, samples // per_step)
        # Steps near the tail may be smaller than `per_step`. What they held back is still unseen.
        left = samples - shares.delivered(steps)
        more = left if count >= samples else count - steps * per_step
        return self.after(batching, steps).after(Batching(1, 1, drop_last=False), more)

    def start_of(self, epoch: int) -> "LoaderState":
        return dataclasses.replace(self, epoch=epoch, legs=())

    def as_dict(self) -> dict[str, Any]:
        legs = [{**leg.batching._asdict(), "steps": leg.steps} for leg in self.legs]
        return {"version": _VERSION, **vars(self), "legs": legs}


def parse_state(saved: Mapping[str, Any], own: LoaderState, by_length: bool) -> LoaderState:
    """The state in `saved`, if a loader whose state is `own` can go on from it."""
    try:
        one_of("its version", saved["version"], [_VERSION])
        state = LoaderState(
            dataset=saved["dataset"],
            view=saved["view"],
            shuffle=saved["shuffle"],
            seed=saved["seed"],
            samples_per_epoch=saved["samples_per_epoch"],
            epoch=whole_number("its epoch", saved["epoch"], 0),
            legs=tuple(map(_parse_leg, saved["legs"])),
        )
    except (KeyError, TypeError, OptionError) as error:
        raise OptionError(
            f"this is not a loader's state ({error}).\nPass what loader.state_dict() returned."
        ) from error
    if state.dataset != own.dataset:
        raise OptionError(
            f"the state was saved for another dataset (fingerprint {state.dataset}, not "
            f"{own.dataset}).\nOpen that dataset, or start this one without the state."
        )
    if state.view != own.view:
        raise OptionError(
            f"the state was saved for another split or mix ({state.view}, not {own.view}).\n"
            "Split or mix the datasets as before, or start without the state."
        )
    for name in ("shuffle", "seed", "samples_per_epoch"):
        if getattr(state, name) != getattr(own, name):
            raise OptionError(
                f"the state was saved with {name}={getattr(state, name)!r}, and this loader has "
                f"{name}={getattr(own, name)!r}.\nGive it the saved value."
            )
    if any(bool(leg.batching.max_length) != by_length for leg in state.legs):
        raise OptionError(
            f"the state was saved in mid-epoch {'without' if by_length else 'with'} "
            "max_batch_length.\nFinish that epoch the same way."
        )
    samples = own.samples_per_epoch
    for leg in () if by_length else state.legs:
        shares = Shares(samples, leg.batching)
        whole_number("the state's count of steps", leg.steps, 1, shares.steps)
        samples -= shares.delivered(leg.steps)
    return state


def _parse_leg(saved: Mapping[str, Any]) -> Leg:
    world_size, batch_size, steps = (
        whole_number(f"its {name}", saved[name], 1)
        for name in ("world_size", "batch_size", "steps")
    )
    max_length = saved["max_length"] and whole_number("its max_length", saved["max_length"], 1)
    return Leg(Batching(world_size, batch_size, bool(saved["drop_last"]), max_length), steps)
