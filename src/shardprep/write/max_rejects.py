"""`--max-rejects`: when a job is plainly misconfigured."""

from shardprep.errors import JobError
from shardprep.storage import Folder
from shardprep.write.finish import quote_rejections
from shardprep.write.ledger import Ledger
from shardprep.write.plan import Plan
from shardprep.write.settings import Settings


def allowed_rejections(plan: Plan, ledger: Ledger, settings: Settings) -> int:
    """Of the whole job, even for a part."""
    if not plan.terms.numbered:
        return settings.allowed_rejections(plan.input_count)
    # A share of the rows can be judged only once they are all counted.
    counted = len(ledger.shards) == len(plan.shards)
    return settings.allowed_rejections(ledger.samples() + ledger.rejected if counted else 10**18)


def check_rejections(folder: Folder, plan: Plan, ledger: Ledger, settings: Settings) -> None:
    allowed = allowed_rejections(plan, ledger, settings)
    if ledger.rejected <= allowed or settings.on_error == "fail":
        return
    leading = [row.totals for row in ledger.leading().values()]
    rejected = sum(totals.rejected for totals in leading)
    if rejected > allowed:
        raise JobError(
            f"{rejected:,} inputs were rejected so far, beside "
            f"{sum(totals.samples for totals in leading):,} samples, and "
            f"--max-rejects allows {allowed:,}.\n{quote_rejections(folder, plan.terms, ledger)}\n"
            f"Mend the cause{overwrite_hint(plan)}, or pass --max-rejects 100% to go on from here."
        )


def overwrite_hint(plan: Plan) -> str:
    """An append needs no --overwrite, which would cost its user the whole dataset."""
    return "" if plan.terms.edition else " (and add --overwrite if that changes the source)"


def rejections_would_stop(plan: Plan, ledger: Ledger, settings: Settings) -> bool:
    allowed = 0 if settings.on_error == "fail" else allowed_rejections(plan, ledger, settings)
    return ledger.rejected > allowed or not (ledger.samples() or ledger.unfinished())
