"""The functions that Ray runs. They are nested, and so travel as code, to any node at all."""

from collections.abc import Callable

from shardprep.write.engines.ray_briefing import Briefing


def shard_builder(briefing: Briefing) -> Callable[[bytes, bytes], bytes | str]:
    """It returns a pickle, or the words of an error if the node cannot even make one."""
    run, version = briefing.run, briefing.version
    first, last = briefing.own_paths, briefing.installed_paths

    def build_shard(packed_briefing: bytes, packed_task: bytes) -> bytes | str:
        import importlib
        import socket
        import sys

        sys.path[:] = dict.fromkeys([*first, *sys.path, *last])
        try:
            if (found := importlib.import_module("shardprep").__version__) != version:
                raise ImportError(f"it has version {found}")
            from shardprep.write.engines.ray_worker import build
        except Exception as error:
            return (
                f"the Ray node {socket.gethostname()} cannot import shardprep {version}: {error}.\n"
                f"Install that version for {sys.executable} on every node."
            )
        return build(packed_briefing, run, packed_task)

    return build_shard


def scratch_remover(briefing: Briefing) -> Callable[[], None]:
    name = f"shardprep-{briefing.run}"

    def remove_scratch() -> None:
        import os
        import shutil
        import tempfile

        shutil.rmtree(os.path.join(tempfile.gettempdir(), name), ignore_errors=True)

    return remove_scratch
