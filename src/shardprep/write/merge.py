"""`prep merge`: finishing a job whose shards were built in parts."""

import itertools
from collections import Counter

from shardprep.errors import DatasetError, JobError
from shardprep.format.layout import MANIFEST, plan_name
from shardprep.format.manifest import Manifest, read_manifest
from shardprep.storage import WORK, Folder
from shardprep.write import changes, parts, staging
from shardprep.write.edition import Edition
from shardprep.write.finish import finish
from shardprep.write.ledger import Ledger
from shardprep.write.max_rejects import check_rejections
from shardprep.write.parts import Receipt
from shardprep.write.plan import Plan, Terms, read_plan
from shardprep.write.settings import Part, Settings
from shardprep.write.site import occupy
from shardprep.write.staging import Staging

_MOST_NAMED = 10


def merge_parts(out: Folder, max_rejects: int | str | None) -> Manifest:
    with occupy(out, None) as site:
        folder, staged = out, site.staging
        if staged and parts.begun_parts(staged):
            _check_overwrite(staged)
            folder = staged
        receipts = parts.read_receipts(folder)
        before = Edition(folder) if folder.has(MANIFEST) else None
        edition = len(before.jobs) if before else 0
        if before and all(receipt.terms.edition < edition for receipt in receipts.values()):
            manifest = before.manifest
        elif not receipts or not folder.has(plan_name(edition)):
            read_manifest(folder)  # Its error says what the folder is instead.
            raise DatasetError(
                f"{folder.label(plan_name(edition))} is missing.\nRun the parts again."
            )
        else:
            plan = read_plan(folder, edition)
            ledger = Ledger(folder, plan, plan.shards)
            total = _check_parts(folder, plan, ledger, receipts)
            if max_rejects is None:
                max_rejects = receipts[Part(0, total)].max_rejects
            check_rejections(folder, plan, ledger, Settings(max_rejects=max_rejects))
            manifest = finish(folder, plan.terms, ledger, before)
        if staged and folder is staged:
            staging.swap_in(staged, staged.out)
        parts.remove_receipts(out)
        return manifest


def _check_overwrite(staged: Staging) -> None:
    """Parts of an --overwrite that was given up must not undo what came after."""
    out, drop = staged.out, f"To drop the --overwrite, delete {staged.label()}."
    if parts.begun_parts(out):
        raise JobError(
            f"{out.label()} holds parts of an --overwrite and parts of an --append.\n"
            f"{drop} To drop the --append, delete {out.label(WORK)}/part-*."
        )
    replaced = {receipt.replaces for receipt in parts.read_receipts(staged).values()}
    if replaced != {staging.fingerprint_in(out)}:
        raise JobError(
            f"{out.label()} has changed since parts of an --overwrite ran.\n"
            f"Run all those parts again to replace it all the same. {drop}"
        )


def _check_parts(folder: Folder, plan: Plan, ledger: Ledger, receipts: dict[Part, Receipt]) -> int:
    """The count of parts, if they are all there. A job can be taken up with another count."""
    begun = Counter(part.total for part, each in receipts.items() if each.terms == plan.terms)
    totals = begun or Counter(part.total for part in receipts)
    total = max(totals, key=lambda total: (totals[total] / total, total))
    faults: dict[str, list[int]] = {}
    for part in (Part(number, total) for number in range(total)):
        if part not in receipts:
            fault = "has not been run"
        elif receipts[part].terms != plan.terms:
            fault = f"differs from the plan ({_differences(plan.terms, receipts[part].terms)})"
        elif not all(number in ledger.shards for number in part.of(plan.shards)):
            fault = "is unfinished"
        else:
            continue
        faults.setdefault(fault, []).append(part.number)
    if faults:
        lines = [
            f"  part {number}/{total} {fault}" for fault, own in faults.items() for number in own
        ]
        more = [f"  and {len(lines) - _MOST_NAMED:,} more"] if len(lines) > _MOST_NAMED else []
        again = _as_ranges(sorted(itertools.chain(*faults.values())))
        cure = f"Run these with the same options as the rest, then merge again: {again}"
        raise JobError(
            "\n".join([f"{folder.label()} cannot be merged:", *lines[:_MOST_NAMED], *more, cure])
        )
    return total


def _differences(planned: Terms, own: Terms) -> str:
    found = changes.describe_option_changes(planned, own)
    found += changes.describe_library_changes(planned.libraries, own.libraries)
    return "; ".join(found) or "it saw other inputs"


def _as_ranges(numbers: list[int]) -> str:
    """As Slurm's --array takes them."""
    runs = itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)
