"""Changes the order of axes, by moving transposes through layers until they cancel."""
