"""Permissions that hold for root too, for whom chmod does nothing."""

import errno
import os
from pathlib import Path


def forbid_listing(monkeypatch, folder):
    scandir, forbidden = os.scandir, Path(folder).absolute()

    def refusing(path="."):
        if not isinstance(path, int) and Path(path).absolute() == forbidden:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
