"""Findings, errors, options, results and limits."""
