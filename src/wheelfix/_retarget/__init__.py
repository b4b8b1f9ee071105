"""Make binaries from a new system load on an older glibc (--retarget), and isolate vendored GCC runtimes.

To lower a binary is to rebind each import that is too new for the tag to a replacement that the tag allows.
`retarget` runs the steps, in order:

1. `runtimes` keeps a vendored libstdc++ or libgcc_s apart from the system's. This needs no --retarget.
2. `obstacles` finds the imports that are too new, and looks up their replacements in the tables of `rules`.
3. `nonshared`, `borrow` and `shim` provide the replacements that the old system lacks: from the compiler's
   libstdc++.a, from one of its shared libraries, and from the sources in c/.
4. `lower` turns the chosen rules into an edit of each file's symbols, version needs and DT_NEEDED entries.
5. `report` words the refusals and the differences at run time. `unversioned` warns of needs that no symbol shows.

`hint` tells a user who did not pass --retarget what it would gain.
"""
