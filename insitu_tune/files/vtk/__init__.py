"""Fields and seeds from VTK's formats. Each reader of fields gives `field` a `VtkGrid`."""
