"""Files and data frames, each of which only yields its columns."""
