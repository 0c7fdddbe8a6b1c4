"""Starting and stopping SGLang: here, over SSH, or as a systemd unit."""
