"""Guards against damaged files, on which a library would hang, crash or give wrong values.

Each guard says which fault of which library it covers. Where a library only raises on damage,
`messages.parsing` is enough.
"""
