"""What differs between models: markers, parsers, templates and tokenizers."""
