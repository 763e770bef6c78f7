"""All that reads or writes a set, a run or a seal."""
