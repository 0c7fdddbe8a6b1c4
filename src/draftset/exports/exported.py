"""What an export tells its caller."""

from pydantic import BaseModel


class Exported(BaseModel):
    to: str
    rows: int  # for the text formats, lines
    summary: str  # for people; it ends with the command
    command: str = ""  # for a shell; empty for the text formats
    unchanged: bool = False  # the folder held this very export already
