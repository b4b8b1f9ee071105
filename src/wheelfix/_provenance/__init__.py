"""Find each library's package and licence, and write the SBOM."""
