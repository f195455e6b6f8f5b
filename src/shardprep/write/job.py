"""One run of a recipe over a source, from the scan to the manifest."""

import itertools
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from shardprep import storage
from shardprep.errors import DatasetError, JobError
from shardprep.format.layout import ASSETS, INDEX_FOLDER, MANIFEST, PLAN
from shardprep.interface import Recipe, Survey
from shardprep.storage import Folder
from shardprep.write import output, parts, staging
from shardprep.write.append import append
from shardprep.write.assets import ensure_assets
from shardprep.write.build import build
from shardprep.write.changes import OVERWRITE, describe_changes, refusal, same_job
from shardprep.write.edition import Edition
from shardprep.write.finish import finish
from shardprep.write.lost_shards import still_missing
from shardprep.write.plan import Plan, read_plan, read_terms, write_plan
from shardprep.write.planning import make_plan, options_in, terms_like
from shardprep.write.progress import Progress, Summary
from shardprep.write.run import Run
from shardprep.write.settings import Part, Settings
from shardprep.write.site import occupy
from shardprep.write.summing_up import summary_of_dataset, summary_of_part


def run_job(
    recipe: Recipe, source: str, out: Folder, settings: Settings, progress: Progress
) -> Summary:
    with occupy(out, settings.own_part()) as site:
        survey = Survey(output=out.address("").rstrip("/"), scratch=site.scratch)
        run = Run(recipe, source, settings, progress, site, survey)
        return append(run) if settings.append and out.has(MANIFEST) else _make(run)


def _make(run: Run) -> Summary:
    out, staged, part = run.site.out, run.site.staging, run.settings.own_part()
    plan = _plan(run)
    # If this run began by finishing the swap of this very job, nothing is left to replace.
    overwrite = run.settings.overwrite and not (run.site.swapped and _holds(run, plan))
    # Listed first, so that they lack any part which has since begun to replace the dataset.
    receipts = parts.begun_parts(out)
    finished = out.has(MANIFEST)
    folder = staged if staged and overwrite and finished else out
    begun = not overwrite and output.holds_own_shards(out)
    if not begun:
        output.refuse_to_replace_added_shards(out, plan.shards)
    plan = _adopt(run, plan, folder, receipts, overwrite=overwrite, begun=begun, finished=finished)
    ensure_assets(folder, plan.terms.assets, run.survey)
    if folder is out:
        run.survey.warnings += staging.unfinished(staged)
    finished = folder.has(MANIFEST)  # Adopting may have removed it.
    edition = _edition_in(folder, finished=finished)
    if edition and edition.manifest.appends:
        build(run, folder, plan, edition)
        run.survey.warnings += still_missing(edition)
        return summary_of_dataset(run, edition.manifest)
    if not finished:
        parts.drop_stale_shards(folder, plan, part)
    if part and (folder is staged or not finished):
        replaces = staging.fingerprint_in(out) if folder is staged else None
        receipt = parts.Receipt(plan.terms, run.settings.max_rejects, replaces)
        parts.write_receipt(folder, part, receipt)
    ledger = build(run, folder, plan, edition)
    if part:
        return summary_of_part(run, ledger)
    manifest = finish(folder, plan.terms, ledger, None)
    if staged and folder is staged:
        staging.swap_in(staged, staged.out)
    parts.remove_receipts(out)
    return summary_of_dataset(run, manifest, ledger)


def _holds(run: Run, plan: Plan) -> bool:
    stored = read_terms(run.site.out)
    return stored == terms_like(run.recipe, plan.terms, stored)


def _plan(run: Run) -> Plan:
    status = storage.stat_file(run.source) if run.recipe.reuses_plan else None
    stamp = f"{status.size} {status.modified_ns}" if status and not status.is_folder else None
    may_reuse = run.settings.part and not run.settings.overwrite
    if stamp and may_reuse and (stored := _plan_of_an_earlier_part(run, stamp)):
        run.survey.facts = stored.terms.facts
        return stored
    plan = make_plan(run.recipe, run.scan(), run.settings, run.survey)
    return replace(plan, source_stamp=stamp)


def _plan_of_an_earlier_part(run: Run, stamp: str) -> Plan | None:
    """If it was made of the same file in the same way, which saves parsing all of that again."""
    try:
        stored = read_plan(run.site.out)
        first_input = stored.paged[0]
    except DatasetError:
        return None
    own_terms = replace(stored.terms, **options_in(run.recipe, run.settings))
    own_terms = terms_like(run.recipe, own_terms, stored.terms)
    if stored.source_stamp != stamp or own_terms != stored.terms:
        return None
    with closing(run.scan()) as inputs:
        start = make_plan(run.recipe, itertools.islice(inputs, 1), run.settings, run.survey)
    alike = start.paged[0] == first_input and _can_become(start.terms.facts, stored.terms.facts)
    return stored if alike else None


def _can_become(early: dict[str, Any], final: dict[str, Any]) -> bool:
    """The rest of a scan can only turn a fact on, as when a later row is the first with a score."""
    return early.keys() == final.keys() and all(
        early[name] == fact or (early[name] is False and fact is True)
        for name, fact in final.items()
    )


def _edition_in(folder: Folder, *, finished: bool) -> Edition | None:
    if finished:
        with suppress(DatasetError):
            return Edition(folder)
    if output.later_plans(folder):
        raise JobError(
            f"{folder.label()} has been appended to, and has lost its manifest or its shard "
            "table. This command would keep only the first job's samples.\n"
            f"Copy those files again. {OVERWRITE}"
        )
    return None


def _adopt(
    run: Run,
    plan: Plan,
    folder: Folder,
    receipts: list[Part],
    *,
    overwrite: bool,
    begun: bool,
    finished: bool,
) -> Plan:
    """Make `folder` this job's, keeping its shards if it is already.

    `begun` and `finished` say whether the output holds shards, and a manifest. `receipts` are the
    parts that had begun in it before this run.
    """
    part, in_place = run.settings.own_part(), folder is run.site.out
    others = set(parts.begun_parts(folder)) - {part} if part else set()
    # An attempt that got nowhere is not worth making the user ask for its removal.
    replaceable = overwrite or not (begun or finished or others)
    # A bucket has no staging to build in, and an append's shards must go even if the job is alike.
    anew = overwrite and in_place and (finished or bool(output.later_plans(folder)))
    lookalike = None
    try:
        earlier = read_plan(folder)
    except DatasetError as error:
        if not replaceable:
            raise JobError(
                f"{folder.label(PLAN)} is missing or damaged, so there is no telling which job "
                f"made {folder.label()}.\n{OVERWRITE}"
            ) from error
    else:
        stored, own = earlier.terms, terms_like(run.recipe, plan.terms, earlier.terms)
        if same_job(stored, own):
            anew |= overwrite and in_place and not earlier.overwriting
            if not anew and (stored == own or not replaceable):
                return replace(
                    plan, terms=stored, displaced=earlier.displaced, overwriting=earlier.overwriting
                )
            lookalike = stored
        elif not replaceable:
            changes = describe_changes(earlier, replace(plan, terms=own))
            raise refusal(f"{folder.label()} holds another job", changes, finished)
    plan = replace(plan, overwriting=overwrite)
    if anew:
        parts.remove_receipts(folder, receipts)  # They would vouch for old shards.
        if lookalike:
            # Once the manifest is gone, nothing else tells the old shards from the new.
            write_plan(folder, replace(plan, terms=lookalike, displaced=True))
    if part:  # Others may be at work already. Each replaces its own shards, and merge the rest.
        folder.remove(MANIFEST)
        if not plan.terms.assets:
            folder.remove(ASSETS)
        output.remove_later_plans(folder, 0)
        plan = replace(plan, displaced=bool(folder.names(INDEX_FOLDER)))
    else:
        output.remove_dataset(folder)
    write_plan(folder, plan)
    return plan
