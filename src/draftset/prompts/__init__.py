"""From datasets as they come to a seeded selection of conversations."""
