"""check --pypi: the rules of PyPI's upload, as its source, warehouse, has them. Nothing here uses the network."""
