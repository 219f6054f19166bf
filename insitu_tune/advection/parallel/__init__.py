"""How ranks cooperate: seed injection, the POD loop, particle exchange and completion."""
