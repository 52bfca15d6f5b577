"""The replayed cluster's scheduler. It puts planning to the test, so it uses none of that code."""
