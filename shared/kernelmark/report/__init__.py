"""Stored runs to one report: `load` reads them, `topics` asks the questions, and `site` writes the answers."""
