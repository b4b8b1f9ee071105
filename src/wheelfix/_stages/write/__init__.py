"""Carry out a plan: patch, pack and verify."""
