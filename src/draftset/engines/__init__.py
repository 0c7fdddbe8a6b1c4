"""Three ways to turn a call into token ids."""
