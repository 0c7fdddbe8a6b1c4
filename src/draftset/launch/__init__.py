"""Starting and stopping a server: here, over SSH, or as a systemd unit."""
