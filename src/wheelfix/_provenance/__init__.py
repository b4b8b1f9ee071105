"""Where vendored files come from: their packages and licence texts, the rule for private files, and the SBOM."""
