"""The `server.slurm` section."""

from pydantic import Field

from draftset.settings import Seconds, Settings


class SlurmSettings(Settings):
    """Each replica is a Slurm job."""

    partition: str = ""
    """By default, the cluster's own."""
    time: Seconds | None = None
    """Each job's time limit. By default, the partition's."""
    nodes: int = Field(default=1, ge=1)
    """For one replica."""
