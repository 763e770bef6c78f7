"""From answers to a verdict: all that an auditor must read. It touches no file, network or model."""
