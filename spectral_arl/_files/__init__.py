"""Files that users keep. A released format is never changed: a new one gets a new version."""
