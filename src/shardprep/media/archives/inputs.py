"""An archive's members as inputs: by path as in a folder, or by key in a WebDataset shard."""

import itertools
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from shardprep.interface import Input
from shardprep.media.archives.archive import Archive
from shardprep.media.archives.members import Member
from shardprep.media.archives.sidecars import SIDECARS
from shardprep.media.search import PLACE, Found

_REPLACED = "a later member of the archive has the same name"
_INCOMPLETE = "the tar breaks off here, so members of its sample may be missing"
_IMG2DATASET_SHARD = re.compile(r"([0-9]{5})\.tar")


class Scanned(NamedTuple):
    found: list[Found]
    passed_over: int = 0
    warning: str | None = None


def scan_archive(archive: Archive, weight: int) -> Scanned:
    if archive.is_own:
        return Scanned([], 1)
    members, warning = archive.members, None
    groups = [list(group) for _, group in itertools.groupby(members, _key)]
    keys = {_key(member) for member in members if member.wanted}
    # For each sidecar of an image, whether it is stored next to it.
    beside = [
        any(other.wanted for other in group)
        for group in groups
        if _key(group[0]) in keys and any(map(_is_sidecar, group))
    ]
    unused = sum(not member.wanted for member in members) + len(archive.hidden)
    # A tar that breaks off in its first key may have been a shard, too.
    if archive.is_tar and all(beside) and (beside or (archive.damage and len(groups) == 1)):
        if archive.damage:
            groups[-1] = [each._replace(problem=each.problem or _INCOMPLETE) for each in groups[-1]]
        found = [each for group in groups for each in _sample(archive, group, weight)]
        unused -= sum(map(_is_sidecar, members))
    else:
        found = list(_files(archive, weight))
        if beside:
            warning = (
                f"the .txt, .cls and .json files beside the images in {archive.name} are not "
                "read.\nTo keep them, make it a WebDataset shard, as with: tar --sort=name"
            )
    if archive.damage:
        found.append(Found(Input(archive.name, archive.name, problem=archive.damage)))
    return Scanned(found, unused, warning)


def _files(archive: Archive, weight: int) -> Iterator[Found]:
    members = sorted((each for each in archive.members if each.wanted), key=lambda each: each.name)
    for member, following in itertools.zip_longest(members, members[1:]):
        path = os.path.join(archive.stamp.path, member.name)
        if problem := _REPLACED if following and following.name == member.name else member.problem:
            yield Found(Input(path, path, problem=problem))
        else:
            stamp, place = archive.stamp_of(member, path), archive.place([member])
            yield Found(Input(path, path, weight, (stamp,), {PLACE: place}), member.measure)


def _sample(archive: Archive, group: list[Member], weight: int) -> Iterator[Found]:
    key, by_name = _key(group[0]), {member.name: member for member in group}
    images = [member for member in group if member.wanted]
    if not images and any(map(_is_sidecar, group)):
        source = f"{archive.name}/{key}"
        yield Found(Input(_id(archive.name, key), source, problem="its key has no image"))
    for image in images:
        input_id = _id(archive.name, key if len(images) == 1 else image.name)
        path = f"{archive.name}/{image.name}"
        stems = (key, os.path.splitext(image.name)[0])  # Its own stem wins.
        sidecars = {
            kind: member
            for stem in stems
            for kind in SIDECARS
            if (member := by_name.get(f"{stem}.{kind}"))
        }
        faults = (f"{each.name}: {each.problem}" for each in sidecars.values() if each.problem)
        if problem := image.problem or next(faults, None):
            yield Found(Input(input_id, path, problem=problem))
            continue
        place = archive.place([image])
        place["sidecars"] = {kind: list(member.span) for kind, member in sidecars.items()}
        item = Input(input_id, path, weight, (archive.stamp_of(image, path),), {PLACE: place})
        yield Found(item, image.measure)


def _id(shard: str, key: str) -> str:
    """It depends on no other shard, so it holds whatever is appended.

    img2dataset starts each key with its shard's number. Any other key may recur in another shard.
    """
    folder, name = os.path.split(shard)
    number = _IMG2DATASET_SHARD.fullmatch(name)
    if number and key.startswith(number[1]) and key.isdigit():
        return os.path.join(folder, key)
    return f"{shard}/{key}"


def _key(member: Member) -> str:
    """As WebDataset has it: the path up to the first dot of the file's name."""
    dot = member.name.find(".", member.name.rfind("/") + 1)
    return member.name if dot < 0 else member.name[:dot]


def _is_sidecar(member: Member) -> bool:
    return not member.wanted and member.name.rpartition(".")[2] in SIDECARS
