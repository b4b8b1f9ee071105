"""A model of how glibc's and musl's dynamic loaders find and load libraries."""
