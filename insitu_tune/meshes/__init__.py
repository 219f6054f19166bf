"""Conduit Blueprint and VTK data sets to blocks, for the hook and the file readers alike.

`parts` splits a mesh into domains. `blueprint_mesh` or `vtk_mesh` describes each as a `HostDomain`,
which holds a mesh of `structured` or `unstructured`, and chooses its block. `reading` converts all
of a rank's parts, and `convert` has the functions to call.

For the hook, `blueprint_signature` and `vtk_signature` must name all that the converters read, or
give None: a part whose signature is known is not converted again.
"""
