"""Conduit Blueprint and VTK data sets to `Block`s, for the hook and the file readers alike.

`convert` splits a mesh into domains. `blueprint_mesh` or `vtk_mesh` describes each as a
`StructuredMesh`, whose `block` takes off the ghosts. Another kind of mesh needs a class like that
one, in a module beside `structured`, which those two functions return where they refuse the kind.
For the hook, `blueprint_signature` and `vtk_signature` must name all that those two read, or give
None: a part whose signature is known is not converted again.
A file of such a mesh can then be read by VTK, and passed to `convert.read_mesh` as a host's is.
"""
