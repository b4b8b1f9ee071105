"""Edit the binaries before they are judged, and give the features a compiler and a place to record their edits."""
