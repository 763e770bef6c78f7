"""Opening a suspect, asking it a set's triggers, and resuming its run."""
