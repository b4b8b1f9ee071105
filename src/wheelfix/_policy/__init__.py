"""What each tag allows, and the verdict on a wheel."""
