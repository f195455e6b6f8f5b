"""One run of a recipe over a source, from the scan to the manifest."""

from contextlib import closing, suppress
from dataclasses import replace

from shardprep import storage
from shardprep.errors import DatasetError, JobError
from shardprep.format.layout import MANIFEST, PLAN
from shardprep.format.manifest import read_manifest
from shardprep.interface import Recipe, Survey
from shardprep.storage import Folder
from shardprep.write import output, parts, staging
from shardprep.write.append import append, repair
from shardprep.write.build import build
from shardprep.write.changes import OVERWRITE, describe_changes, refusal, same_job
from shardprep.write.edition import Edition
from shardprep.write.finish import finish
from shardprep.write.plan import Plan, read_plan, read_terms, write_plan
from shardprep.write.planning import make_plan, options_in, scan_inputs
from shardprep.write.progress import Progress, Summary
from shardprep.write.run import Run
from shardprep.write.settings import Settings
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
    overwrite = run.settings.overwrite
    plan = _plan(run, staged if staged and overwrite and out.has(MANIFEST) else out)
    if run.site.swapped and read_terms(out) == plan.terms:
        overwrite = False  # That swap was this overwrite.
    folder = staged if staged and overwrite and out.has(MANIFEST) else out
    if overwrite or not output.holds_own_shards(out):
        output.refuse_to_replace_added_shards(out, plan.shards)
    plan = _adopt(plan, folder, overwrite, part)
    if staged and folder is out and staged.has(PLAN):
        run.survey.warnings.append(
            f"{staged.label()} holds an unfinished --overwrite.\n"
            "Run that command again to finish it, or delete that folder to free its space."
        )
    finished = folder.has(MANIFEST)
    if finished and _was_appended_to(folder):
        edition = Edition(folder)
        repair(run, edition, 0)
        return summary_of_dataset(run, edition.manifest)
    if part and not finished:
        parts.write_record(folder, part, parts.PartRecord(plan.terms, run.settings.max_rejects))
    ledger = build(run, folder, plan, repairing=finished)
    if part:
        return summary_of_part(run, ledger)
    manifest = finish(folder, plan.terms, ledger, None)
    if staged and folder is staged:
        staging.swap_in(staged, staged.out)
    return summary_of_dataset(run, manifest, ledger)


def _plan(run: Run, folder: Folder) -> Plan:
    """A part takes the plan that an earlier one made of the same file, rather than parse it."""
    status = storage.stat_source(run.source) if run.recipe.reuses_plan else None
    table = f"{status.size} {status.modified_ns}" if status and not status.is_folder else None
    inputs = scan_inputs(run.recipe, run.source, run.settings, run.survey, run.progress.scanned)
    if table and run.settings.part and not run.settings.overwrite:
        with suppress(DatasetError):
            stored, options = read_plan(folder), options_in(run.recipe, run.settings)
            if stored.table == table and replace(stored.terms, **options) == stored.terms:
                with closing(inputs):
                    first = make_plan(run.recipe, iter([next(inputs)]), run.settings, run.survey)
                if _begins_alike(first, stored):
                    run.survey.facts = stored.terms.facts
                    return stored
                inputs = scan_inputs(
                    run.recipe, run.source, run.settings, run.survey, run.progress.scanned
                )
    return replace(make_plan(run.recipe, inputs, run.settings, run.survey), table=table)


def _begins_alike(first: Plan, stored: Plan) -> bool:
    """Facts that are flags can still change later in a scan. Others, such as a tokenizer's, not."""
    facts = (first.terms.facts, stored.terms.facts)
    fixed = [{name: v for name, v in each.items() if not isinstance(v, bool)} for each in facts]
    return first.paged[0] == stored.paged[0] and fixed[0] == fixed[1]


def _was_appended_to(folder: Folder) -> bool:
    try:
        return read_manifest(folder).appends > 0
    except DatasetError:
        if output.later_plans(folder):  # Writing the first job's manifest would drop the rest.
            raise
        return False


def _adopt(plan: Plan, folder: Folder, overwrite: bool, part: parts.Part | None) -> Plan:
    """Make `folder` this job's, keeping its shards if it is already."""
    # An attempt that got nowhere is not worth making the user ask for its removal.
    begun = folder.has(MANIFEST) or output.holds_own_shards(folder)
    others = set(parts.recorded_parts(folder)) - {part} if part else set()
    replaceable = overwrite or not (begun or others)
    in_place = overwrite and folder.remote and folder.has(MANIFEST)
    try:
        stored = read_terms(folder)
    except DatasetError as error:
        if not replaceable:
            raise JobError(
                f"{folder.label(PLAN)} is missing or damaged, so there is no telling which job "
                f"made {folder.label()}.\n{OVERWRITE}"
            ) from error
    else:
        if not in_place and (
            stored == plan.terms or (same_job(stored, plan.terms) and not replaceable)
        ):
            return replace(plan, terms=stored)
        if not replaceable:
            changes = describe_changes(read_plan(folder), plan)
            raise refusal(f"{folder.label()} holds another job", changes, folder.has(MANIFEST))
    if part:  # Others may be at work already. Each replaces its own shards, and merge the rest.
        folder.remove(MANIFEST)
    else:
        output.remove_dataset(folder)
    write_plan(folder, plan)
    return plan
