"""Who owns a library: packages, the SBOM and licences."""
