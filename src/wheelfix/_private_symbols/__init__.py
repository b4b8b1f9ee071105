"""Keep vendored libraries' symbols apart from their namesakes elsewhere in the process.

A name that a vendored library defines gets one private version, on every definition in the wheel and on every
reference. The version is hidden, so glibc accepts no other. Among the wheel's files the loader searches in the same
order as before, so each reference binds where it did when the wheel was loaded alone.

`isolate` runs the steps, in order:

1. `libraries` chooses the libraries that stay public.
2. `survey` finds who defines each name, and which files are loaded together.
3. `names` chooses the names that stay public, although their library does not.
4. `bind` turns the other names into an edit of each file, which the write stage applies.

Where a file cannot take its edit, the libraries that it uses stay public too, and the last two steps run again.

`singletons` then joins the wheel's C++ singletons to those of another wheel's private library that it links.

`siblings` does the like for the libraries that a vendored one opens by name.
"""
