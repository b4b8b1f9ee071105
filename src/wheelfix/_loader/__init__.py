"""Who loads whom, as glibc's and musl's loaders decide it."""
