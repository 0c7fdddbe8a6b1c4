"""What makes a reply bad, and how many bad replies fail a dataset."""
