"""Deployment files: systemd units and a compose file."""
