"""Replies that come in from another output, and releases that go out to the Hub."""
