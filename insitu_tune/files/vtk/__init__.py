"""Fields from VTK's file formats."""
