"""The plugin contract, and the plugins that ship with clues."""
