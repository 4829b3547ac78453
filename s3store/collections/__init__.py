"""What users store, a module each: thin recipes on the journal."""
