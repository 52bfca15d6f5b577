"""Reads a table of prices as people download and save it. `prices_file` is the way in.

`sheet` finds the rows and their headings. `columns` chooses those with prices and CO2, and
`units` and `numbers` give their values. `cells` reads one time, `timeline` the times of all
rows, and `lengths` says how long each row holds if the file does not.

Whatever could mean two things is refused, with an InputError that begins with the line.
"""
