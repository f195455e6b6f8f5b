"""Errors that a user can cause. Each message gives the place, the cause and the cure."""


class ShardprepError(Exception):
    """The base of every error below."""


class OptionError(ShardprepError, ValueError):
    """An option or argument has a value that cannot work."""


class SourceError(ShardprepError):
    """A source cannot be used as a whole, so no work starts."""


class BadInputError(ShardprepError):
    """One input cannot become a sample. The writer records it as a rejection.

    The message is the reason alone: whoever catches it knows which input it was.
    """


class StorageError(ShardprepError):
    """Reading or writing failed through no fault of the data. Running again may succeed."""


class MissingFileError(StorageError):
    """A file that should be there is not."""


class JobError(ShardprepError):
    """A job was refused, or stopped before it finished."""


class DatasetError(ShardprepError):
    """A folder is not a finished dataset that this release can open."""


class DamagedDataError(DatasetError):
    """Stored bytes are not the ones that were written."""


class UnknownSampleError(ShardprepError, KeyError, IndexError):
    """A dataset has no sample with this id or position."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would quote the whole message.
