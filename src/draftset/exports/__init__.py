"""A release in the forms that trainers and people read."""
