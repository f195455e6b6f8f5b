"""What a command says when it ends."""

import shlex

import shardprep
from shardprep.cli.messages import counted, readable_size, readable_time, say
from shardprep.storage import open_folder


def show_estimate(estimate: "shardprep.Estimate") -> None:
    say(
        f"{counted(estimate.inputs, 'input')} would make about {readable_size(estimate.bytes)} "
        f"in {counted(estimate.shards, 'shard')}, and take about "
        f"{readable_time(estimate.seconds)} on {counted(estimate.workers, 'worker')}."
    )
    say(f"Tried {estimate.tried:,}, and rejected {estimate.rejected:,}. Nothing was written.")


def show_summary(
    summary: "shardprep.Summary", out: str, seconds: float = 0, *, merged: bool = False
) -> None:
    content = (
        f"{counted(summary.samples, 'sample')} in {counted(summary.shards, 'shard')} "
        f"({readable_size(summary.bytes)})"
    )
    folder = open_folder(out)
    out = folder.label()
    if summary.part:
        say(f"Prepared part {summary.part}: {content}, in {readable_time(seconds)}.")
        if summary.rejected:
            say(f"{counted(summary.rejected, 'input')} rejected.")
        say(f"Once every part is done, run: prep merge {shlex.quote(out)}")
        return
    if merged:
        say(f"Merged {out}: {content}.")
    elif summary.added:
        added = counted(summary.added, "sample")
        say(f"Added {added} to {out}, in {readable_time(seconds)}. It has {content}.")
    elif summary.shards_built:
        say(f"Prepared {out}: {content}, in {readable_time(seconds)}.")
    else:
        say(f"{out} is up to date: {content}.")
    for line in summary.report:
        say(line)
    if summary.rejected:
        listing = folder.label("rejected.jsonl")
        say(f"{counted(summary.rejected, 'input')} rejected; {listing} has the reasons.")
    if summary.passed_over:
        say(f"{counted(summary.passed_over, 'other file')} passed over.")
    if summary.compressed_share and summary.compressed_share < 0.5:
        smaller = readable_size(summary.bytes * summary.compressed_share)
        say(f"--compress zstd would make this about {smaller}, and slower to read.")
    batch_size = 64 if summary.bytes < 500_000 * summary.samples else 4
    say()
    say("    import shardprep")
    say(f"    loader = shardprep.loader({out!r}, batch_size={batch_size}, shuffle=True)")
