"""Name the libraries that shape the samples, so that a dataset can record them."""


def library_versions(resample: bool) -> dict[str, str]:
    from importlib.metadata import version  # Slow to import, and workers never need it.

    import soundfile

    versions = {"soundfile": version("soundfile"), "libsndfile": soundfile.__libsndfile_version__}
    if resample:
        versions["soxr"] = version("soxr")
    return versions
