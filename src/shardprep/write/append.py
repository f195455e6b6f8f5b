"""`--append`: a further job, whose shards follow the dataset's."""

import json
from contextlib import suppress
from dataclasses import replace

from shardprep.errors import DatasetError, JobError
from shardprep.format.layout import plan_name
from shardprep.write import changes, output, parts, staging
from shardprep.write.assets import ensure_assets
from shardprep.write.build import build
from shardprep.write.edition import Edition
from shardprep.write.finish import finish
from shardprep.write.lost_shards import LostShards
from shardprep.write.new_inputs import NewInputs
from shardprep.write.pages import PageWriter, pages_of
from shardprep.write.plan import Plan, read_plan, write_plan
from shardprep.write.planning import make_plan, options_in, terms_like
from shardprep.write.progress import Summary
from shardprep.write.run import Run
from shardprep.write.summing_up import summary_of_dataset, summary_of_part


def append(run: Run) -> Summary:
    out, part = run.site.out, run.settings.own_part()
    edition = Edition(out)
    plan, retries = plan_append(run, edition, LostShards(run, edition))
    run.survey.warnings += staging.unfinished(run.site.staging)
    if plan.input_count:
        output.refuse_to_replace_added_shards(out, plan.shards)
        plan = _adopt(run, plan)
        parts.drop_stale_shards(out, plan, part)
        if part:
            parts.write_receipt(out, part, parts.Receipt(plan.terms, run.settings.max_rejects))
        ledger = build(run, out, plan)
        if part:
            return summary_of_part(run, ledger)
        if ledger.samples() or retries < plan.input_count:
            manifest = finish(out, plan.terms, ledger, edition)
            parts.remove_receipts(out)
            return summary_of_dataset(run, manifest, ledger, added=ledger.samples())
    if not part:
        output.remove_beyond(out, len(edition.table), edition.manifest.appends)
        parts.remove_receipts(out)
    return summary_of_dataset(run, edition.manifest, added=0)


def plan_append(run: Run, edition: Edition, lost: LostShards | None = None) -> tuple[Plan, int]:
    """The plan, and how many of its inputs were rejected before and have only been touched.

    `lost` is rebuilt on the way, because the old shards' indexes say which inputs are new.
    """
    recipe, survey, first = run.recipe, run.survey, edition.terms[0]
    # How many inputs a run takes, and how it cuts them, changes no sample.
    own = replace(first, **options_in(recipe, run.settings))
    own = terms_like(recipe, replace(own, limit=first.limit, shard_size=first.shard_size), first)
    _refuse(run, changes.describe_option_changes(first, own))
    survey.earlier = [terms.mark for terms in edition.terms]
    listed = PageWriter()
    for page in pages_of(lost.watching(run.scan()) if lost else run.scan()):
        listed.add_page(page)
    facts = json.loads(json.dumps(survey.facts))
    _refuse(run, changes.describe_fact_changes(first, replace(first, facts=facts)))
    if lost:
        ensure_assets(edition.folder, first.assets, survey)
        lost.rebuild()
    if recipe.numbered:
        plan, retries = make_plan(recipe, iter(listed.inputs), run.settings, survey), 0
    else:
        new = NewInputs(recipe, edition)
        inputs = new.among(listed.inputs, survey)
        plan, retries = make_plan(recipe, inputs, run.settings, survey, new.taken_ids), new.retries
    if plan.input_count and first.libraries != own.libraries:
        differences = changes.describe_library_changes(first.libraries, own.libraries)
        survey.warnings.append(f"the new samples may differ slightly: {'; '.join(differences)}.")
    terms = replace(
        plan.terms,
        options=own.options,
        assets=first.assets,
        edition=len(edition.jobs),
        first_shard=len(edition.table),
        first_line=0 if survey.continues is None else edition.lines_after(survey.continues),
    )
    return replace(plan, terms=terms), retries


def _refuse(run: Run, differences: list[str]) -> None:
    if differences:
        listed = "".join(f"  {each}\n" for each in differences)
        raise JobError(
            f"{run.site.out.label()} cannot take these samples:\n{listed}"
            "Give the options that prep info shows, and a source of the same kind."
        )


def _adopt(run: Run, plan: Plan) -> Plan:
    """Resume the append that was begun, if it is this one. Another is no part of the dataset."""
    out, part = run.site.out, run.settings.own_part()
    with suppress(DatasetError):
        stored = read_plan(out, plan.terms.edition)
        own = terms_like(run.recipe, plan.terms, stored.terms)
        if stored.terms == own:
            return replace(plan, terms=own, displaced=stored.displaced)
        if part and set(parts.begun_parts(out)) - {part}:
            differences = changes.describe_changes(stored, replace(plan, terms=own))
            raise JobError(
                f"other parts have begun another append to {out.label()}: "
                f"{'; '.join(differences) or 'its libraries differ'}.\nGive every part the same "
                f"command, or delete {out.label(plan_name(plan.terms.edition))} to drop it."
            )
    if part:
        plan = replace(plan, displaced=True)
    else:
        output.remove_beyond(out, plan.shards.start, plan.terms.edition - 1)
    write_plan(out, plan)
    return plan
