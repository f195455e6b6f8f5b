"""What a run has to tell when it ends."""

from shardprep.format.manifest import Manifest
from shardprep.write.ledger import Ledger
from shardprep.write.progress import Summary
from shardprep.write.run import Run
from shardprep.write.savings import compressed_share


def summary_of_dataset(
    run: Run, manifest: Manifest, ledger: Ledger | None = None, added: int | None = None
) -> Summary:
    run.tell_warnings(*run.recipe.remarks(manifest.counts))
    compressible = run.shards_built and manifest.compress == "none" and added is None
    return Summary(
        samples=manifest.samples,
        rejected=manifest.rejected,
        shards=manifest.shards,
        bytes=manifest.bytes,
        shards_built=run.shards_built,
        compressed_share=compressed_share(run.site.out, ledger)
        if ledger and compressible
        else None,
        passed_over=run.survey.passed_over,
        warnings=tuple(run.survey.warnings),
        report=tuple(run.recipe.report(manifest.counts)),
        added=added,
    )


def summary_of_part(run: Run, ledger: Ledger) -> Summary:
    totals = [row.totals for row in ledger.leading().values()]
    return Summary(
        samples=ledger.samples(),
        rejected=ledger.rejected,
        shards=sum(shard.samples > 0 for shard in totals),
        bytes=sum(shard.bytes for shard in totals),
        shards_built=run.shards_built,
        passed_over=run.survey.passed_over,
        warnings=tuple(run.survey.warnings),
        part=str(run.settings.own_part()),
    )
