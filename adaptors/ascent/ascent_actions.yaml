# Copy insitu_tune_extract.py beside this file, or give its whole path.
- action: add_extracts
  extracts:
    tuned_advection:
      type: python
      params:
        file: insitu_tune_extract.py
