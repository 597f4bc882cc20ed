"""`make soak`: mixed traffic for long enough to show a leak or a rare race."""
