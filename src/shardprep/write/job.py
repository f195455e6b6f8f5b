"""One run of a recipe over a source, from the scan to the manifest."""

import os
from contextlib import suppress
from dataclasses import replace

from shardprep.errors import DatasetError, JobError, OptionError, StorageError
from shardprep.format.layout import MANIFEST, PLAN
from shardprep.interface import Recipe, Survey
from shardprep.storage import Folder, LocalFolder
from shardprep.write import output
from shardprep.write.build import allowed_rejections, build_unfinished
from shardprep.write.changes import describe_changes, describe_library_changes, same_job
from shardprep.write.finish import finish
from shardprep.write.ledger import Ledger
from shardprep.write.plan import Plan, Terms, make_plan, pack_plan, read_plan, read_terms
from shardprep.write.progress import Progress, ProgressInRows, Summary
from shardprep.write.savings import compressed_share
from shardprep.write.settings import Settings
from shardprep.write.shard import Assignment

_OVERWRITE = "Pass --overwrite to replace it, or give another output folder."


def run_job(
    recipe: Recipe, source: str, out: Folder, settings: Settings, progress: Progress
) -> Summary:
    if not isinstance(out, LocalFolder):
        raise OptionError(
            f"{out.label()} is a URL, and the output must be a folder on a mounted disk.\n"
            "Write to a folder, then copy it there; the reader opens URLs."
        )
    existed = os.path.lexists(out.path)
    with out.lock() as lock:
        staging = output.Staging(out)
        swapped = output.swap_has_begun(staging, out)
        if swapped:
            output.swap_in(staging, out)
        output.refuse_foreign_folder(out)
        try:
            out.remove_scratch()
            survey = Survey(output=out.path, scratch=out.scratch)
            plan = make_plan(recipe, source, settings, survey, progress.scanned)
            if swapped and read_terms(out) == plan.terms:
                settings = replace(settings, overwrite=False)  # That swap was this overwrite.
            return _run(recipe, source, plan, survey, out, settings, progress, lock)
        finally:
            out.remove_scratch()
            with suppress(StorageError):
                staging.tidy()
                out.remove_temporary_files()
            if not existed:
                out.remove_if_empty()


def _run(
    recipe: Recipe,
    source: str,
    plan: Plan,
    survey: Survey,
    out: LocalFolder,
    settings: Settings,
    progress: Progress,
    lock: int,
) -> Summary:
    staging = output.Staging(out)
    folder = staging if settings.overwrite and out.has(MANIFEST) else out
    if settings.overwrite or not output.holds_own_shards(out):
        output.refuse_to_replace_added_shards(out, plan.shard_count)
    terms = _adopt(plan, folder, settings.overwrite)
    if folder is out and staging.has(PLAN):
        survey.warnings.append(
            f"{staging.label()} holds an unfinished --overwrite.\n"
            "Run that command again to finish it, or delete that folder to free its space."
        )
    folder.remove_temporary_files()
    ledger = Ledger(folder, plan)
    if not folder.has(MANIFEST) and _rejections_would_stop(recipe, plan, ledger, settings):
        # A cure such as chmod changes no file's size or time, so only another try can show it.
        ledger.forget_rejections()
    unfinished = ledger.unfinished()
    if unfinished and terms.libraries != plan.terms.libraries:
        changes = describe_library_changes(terms, plan.terms)
        raise _refusal(f"{out.label()} was begun with other libraries", changes)
    needed = plan.weight * len(unfinished) // plan.shard_count
    if needed > folder.free_bytes():
        survey.warnings.append(
            f"the shards need about {needed / 1e9:,.1f} GB, and the disk of {out.label()} has "
            f"{folder.free_bytes() / 1e9:,.1f} GB free."
        )
    for warning in survey.warnings:
        progress.warned(warning)

    if survey.rows:
        progress = ProgressInRows(progress, survey.rows / plan.input_count)
    if unfinished:
        progress.started(plan.input_count, ledger.inputs)
    stop_at_rejection = settings.on_error == "fail"
    assignment = Assignment(
        recipe, source, survey, terms.job, folder, stop_at_rejection, terms.compress
    )
    build_unfinished(assignment, plan, ledger, settings, progress, lock)
    manifest = finish(folder, terms, ledger)
    if folder is staging:
        output.swap_in(staging, out)
    for remark in recipe.remarks(manifest.counts):
        survey.warnings.append(remark)
        progress.warned(remark)
    return Summary(
        samples=manifest.samples,
        rejected=manifest.rejected,
        shards=manifest.shards,
        bytes=manifest.bytes,
        shards_built=sum(ledger.shards[number].totals.samples > 0 for number in unfinished),
        compressed_share=compressed_share(out, ledger)
        if unfinished and terms.compress == "none"
        else None,
        passed_over=survey.passed_over,
        warnings=tuple(survey.warnings),
        report=tuple(recipe.report(manifest.counts)),
    )


def _rejections_would_stop(recipe: Recipe, plan: Plan, ledger: Ledger, settings: Settings) -> bool:
    strict = settings.on_error == "fail"
    allowed = 0 if strict else allowed_rejections(recipe, plan, ledger, settings)
    return ledger.rejected > allowed or not (ledger.samples() or ledger.unfinished())


def _adopt(plan: Plan, folder: LocalFolder, overwrite: bool) -> Terms:
    """Make `folder` this job's, keeping its shards if it is already. Returns the stored terms."""
    # An attempt that got nowhere is not worth making the user ask for its removal.
    replaceable = overwrite or not (folder.has(MANIFEST) or output.holds_own_shards(folder))
    try:
        stored = read_terms(folder)
    except DatasetError as error:
        if not replaceable:
            raise JobError(
                f"{folder.label(PLAN)} is missing or damaged, so there is no telling which job "
                f"made {folder.label()}.\n{_OVERWRITE}"
            ) from error
    else:
        if stored == plan.terms or (same_job(stored, plan.terms) and not replaceable):
            return stored
        if not replaceable:
            changes = describe_changes(read_plan(folder), plan)
            raise _refusal(f"{folder.label()} holds another job", changes)
    output.remove_dataset(folder)
    folder.write(PLAN, pack_plan(plan))
    return plan.terms


def _refusal(fault: str, changes: list[str]) -> JobError:
    return JobError("\n".join([f"{fault}:", *(f"  {change}" for change in changes), _OVERWRITE]))
