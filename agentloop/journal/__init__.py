"""Where runs are kept, so that they can be resumed and read."""
