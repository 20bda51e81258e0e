"""Cuts one log into its launches, whatever its format.

`rules` says what shows a new launch, `boundaries` finds its first line, and `cutter` applies both
in one pass. Text logs call the cutter while they are read, and `tables` does it for every other
format. Each launch after the first then begins with a `launch` event, where the ledger splits.
"""
