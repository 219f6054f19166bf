# Copy insitu_tune_extract.py beside this file, or give its whole path.
- action: add_extracts
  extracts:
    tuned_advection:
      type: python
      params:
        file: insitu_tune_extract.py
        # With Ascent's option field_filtering, the extract sees only the fields that the actions
        # name. Put your velocity, or each of its components, and any ghost field in this list.
        fields: ["velocity", "vtkGhostType", "avtGhostZones"]
