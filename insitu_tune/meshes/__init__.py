"""Conduit Blueprint and VTK data sets to `Block`s, for the hook and the file readers alike."""
