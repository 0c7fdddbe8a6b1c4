"""Measuring how much of a draft the model accepts, slice by slice."""
