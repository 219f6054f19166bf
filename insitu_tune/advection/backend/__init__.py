"""How code is compiled and memory is reached, on a CPU or a GPU. It knows of no particles."""
