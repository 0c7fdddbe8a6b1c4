"""Making the missing calls while keeping every server full."""
