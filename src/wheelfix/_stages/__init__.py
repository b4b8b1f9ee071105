"""The pipeline, one package for each stage."""
