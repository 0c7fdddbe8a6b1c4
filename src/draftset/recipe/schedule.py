"""The `schedule` section: when runs start, how hard they push, and when they must end."""

from datetime import datetime, time, timedelta
from typing import Annotated, Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import BeforeValidator, Field, WithJsonSchema, field_validator

from draftset.settings import Seconds, Settings


def _time_of_day(value: Any) -> Any:
    if isinstance(value, int | float):
        raise ValueError("write a time of day such as 08:00")
    return value.zfill(5) if isinstance(value, str) else value


TimeOfDay = Annotated[time, BeforeValidator(_time_of_day), WithJsonSchema({"type": "string"})]


class Daytime(Settings):
    """Hours in which others need the GPUs too."""

    start: TimeOfDay = time(8)
    """When the day begins."""
    end: TimeOfDay = time(20)
    """When the day ends."""
    concurrency: int = Field(ge=0)
    """The ceiling per server in between. 0 pauses."""


class ScheduleSettings(Settings):
    """When runs start and stop."""

    cron: str = ""
    """When `draftset serve` starts a run, such as `0 22 * * *`."""
    check_cron: str = "0 * * * *"
    """When `draftset serve` probes the standing servers. Empty for never."""
    timezone: str = "UTC"
    """The time zone of everything in this section, such as `Europe/Berlin`."""
    deadline: TimeOfDay | None = None
    """The time of day at which a run saves its work and frees the GPUs."""
    max_duration: Seconds | None = None
    """The same, as a length of time from the start, such as `9h`."""
    daytime: Daytime | None = None
    """A lower ceiling during the day."""

    @field_validator("timezone")
    @classmethod
    def _is_known(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError) as error:
            raise ValueError(f"{name!r} is not a time zone such as Europe/Berlin") from error
        return name

    def stop_at(self, started: float) -> float | None:
        """The moment by which a run that began at `started` must have stopped."""
        moments = [] if self.max_duration is None else [started + self.max_duration]
        if self.deadline is not None:
            start = datetime.fromtimestamp(started, ZoneInfo(self.timezone))
            today = datetime.combine(start.date(), self.deadline, start.tzinfo)
            moments.append((today if today > start else today + timedelta(days=1)).timestamp())
        return min(moments, default=None)

    def ceiling_at(self, moment: float) -> int | None:
        if self.daytime is None:
            return None
        now = datetime.fromtimestamp(moment, ZoneInfo(self.timezone)).time()
        start, end = self.daytime.start, self.daytime.end
        is_day = start <= now < end if start <= end else not end <= now < start
        return self.daytime.concurrency if is_day else None
