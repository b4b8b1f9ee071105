"""The data, plugins and certificates that libraries open at run time: finding, choosing, redirecting and tracing."""
