"""The draftset command."""
